// The page's place over Galaxy: opening and closing, the browser's history, and the keyboard.
const HASH = "#compute-hours";
// Galaxy declares no viewport, so a phone would show the page as a shrunken desktop. Without the minimum,
// the page would be as wide as what it covers.
const DEVICE_WIDTH = "width=device-width, initial-scale=1, minimum-scale=1";

let page = null;
let undoOpening = [];

const plainAddress = () => location.pathname + location.search;
const noteInAddress = (project) => history.replaceState(history.state, "", `${plainAddress()}${HASH}/${project}`);

// What the page covers takes no focus. Galaxy may still be building it, or replace it.
function cover(covered) {
    const masthead = document.getElementById("masthead");
    const below = masthead?.getBoundingClientRect().bottom ?? 0;
    page.style.setProperty("--below-masthead", `${below}px`);
    const inSight = below > 0 && page.getBoundingClientRect().top > 0 ? [page, masthead] : [page];
    const hiddenIn = (parent) =>
        [...parent.children].flatMap((node) => (inSight.includes(node) ? [] : inSight.some((each) => node.contains(each)) ? hiddenIn(node) : [node]));
    const hidden = hiddenIn(document.body);
    for (const node of covered) if (!hidden.includes(node)) covered.delete(node), (node.inert = false);
    for (const node of hidden) if (!node.inert) covered.add(node), (node.inert = true);
}

function openPage() {
    // An entry of its own in the history, so that Back closes the page and a reload keeps it.
    if (!isLinked()) history.pushState({ ...history.state, isOverGalaxy: true }, "", plainAddress() + HASH);
    state.selected = location.hash.slice(HASH.length + 1) || state.selected;
    if (page) return refreshPage();
    const [opener, covered] = [document.activeElement, new Set()];
    const viewport = html("meta", { name: "viewport", content: DEVICE_WIDTH });
    page = html("div", { id: "compute-hours-page", role: "region", "aria-label": "Compute hours", tabindex: -1 });
    screen = newScreen();
    page.append(screen.node);
    document.head.append(viewport);
    document.body.append(page);
    cover(covered);
    page.focus();
    const ticker = setInterval(() => (cover(covered), refreshIfDue()), 1000);
    undoOpening = [
        () => clearInterval(ticker),
        () => covered.forEach((node) => (node.inert = false)),
        // Removing it alone would leave it in force.
        () => ((viewport.content = ""), viewport.remove()),
        () => opener?.focus(),
    ];
    return refreshPage();
}

function removePage() {
    page?.remove();
    page = screen = null;
    undoOpening.splice(0).forEach((undo) => undo());
}

const unlink = () => !page && isLinked() && history.replaceState({ ...history.state, isOverGalaxy: false }, "", plainAddress());

function closePage() {
    if (!page) return;
    removePage();
    if (isLinked() && history.state?.isOverGalaxy) history.back();
    else unlink();
}

// Any other item of the masthead leads to something that the page would cover. A menu only unfolds.
function leaveByMasthead({ target }) {
    if (!page || !target.closest("#masthead a") || target.closest("#compute_hours, .dropdown-toggle")) return;
    removePage();
    // If Galaxy goes elsewhere, Back returns to the page.
    setTimeout(unlink, 1000);
}

function start() {
    window.addEventListener("popstate", () => isLinked() || removePage());
    document.addEventListener("click", leaveByMasthead, true);
    // Escape is first the dialog's, a search's or a menu's.
    const isTaken = ({ target }) => page?.querySelector("dialog") || (target.type === "search" && target.value) || target.closest?.(".dropdown.show");
    document.addEventListener("keydown", (event) => event.key === "Escape" && !isTaken(event) && closePage(), true);
    return openPage;
}
