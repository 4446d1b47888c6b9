// What the page shows, and how it keeps that up to date.
const PERIODS = [30, 90, 365].map((days) => [String(days), `Last ${days} days`]);
const REFRESH_MS = 30000;
const REFRESH_WITH_LIVE_JOBS_MS = 10000;

// `days` is the period that was asked for, and `shownDays` the one that the figures have.
const state = { days: 90, shownDays: 90, selected: null, overview: null, offers: null, entered: { cpus: "4" } };
let screen = null;

function tell(kind, text) {
    const place = page?.querySelector(".hours-messages");
    const dismiss = button("Dismiss", () => (place.replaceChildren(), page.focus({ preventScroll: true })));
    const message = alertBox(kind, html("span", {}, text), dismiss);
    place?.replaceChildren(message);
    if (kind === "success") setTimeout(() => message.contains(document.activeElement) || message.remove(), 20000);
}

function reporting(action) {
    return async (event) => {
        try {
            await action(event);
        } catch (error) {
            tell("danger", error.message);
        }
    };
}

function notices(overview) {
    const { projects, closed_projects, default_project, chosen_project } = overview;
    const found = overview.short_of_hours.map((each) => ["danger", each.message]);
    const usual = projects.find((project) => project.name === default_project);
    const whose = chosen_project ? "Your" : "The";
    const advice = "Choose another as your default, for a history, or on each job's form.";
    if (overview.outage) found.push(["warning", overview.outage]);
    else if (overview.is_disabled) found.push(["danger", "Your use of compute hours is disabled, so your jobs that need them are refused. Ask the portal's administrators."]);
    else if (overview.awaits_confirmation) found.push(["warning", "Your e-mail address was invited before your account had it. Ask the project's manager or the portal's administrators to confirm it, and its projects become yours."]);
    else if (!projects.length && !closed_projects.length && !overview.is_admin) found.push(["info", "You have no project yet. Ask a project's manager or the portal's administrators to add you."]);
    else if (projects.length && !usual) found.push(["warning", `${whose} default project, ${default_project}, is not open to you. ${advice}`]);
    else if (usual && isSpent(usual) && !projects.every(isSpent)) found.push(["warning", `${whose} default project, ${default_project}, has no hours for you. ${advice}`]);
    return found;
}

// The panels of the selected project. They last while it is selected, and so does what is typed in them.
function projectDetails({ name, isOwn, isOverseen }) {
    const use = part("place");
    const pricing = isOwn && calculator(name);
    const [members, requests, changes] = isOverseen ? [membersPanel(name), requestsPanel("asked", `Requests for ${name}`), changesPanel(name)] : [];
    const latest = latestOnly();
    const showUse = (project) => {
        const { default_project, chosen_project, preference } = state.overview;
        show(use, { project, defaults: { default_project, chosen_project, preference } }, usePanel);
    };
    const oversee = async () => {
        const whole = await latest(ask("project", { project: name }));
        if (!whole) return;
        if (!isOwn) showUse(whole);
        const asked = ask("requests", { project: name }).then((found) => requests.refresh(found.requests));
        await Promise.all([members.refresh(whole), asked, changes.refresh()]);
    };
    const node = part("details", use, pricing.node, members?.node, isOverseen && part("pair", requests.node, changes.node));
    node.classList.toggle("with-calculator", isOwn);
    node.refresh = () => {
        if (isOwn) showUse(state.overview.projects.find((project) => project.name === name));
        return Promise.all([isOwn && pricing.refresh(), isOverseen && oversee()]);
    };
    return node;
}

function newScreen() {
    const places = Object.fromEntries(["notices", "payer", "cards", "asking", "selected"].map((name) => [name, part(name)]));
    const [toDecide, own] = [requestsPanel("to-decide", "Requests for you to decide"), requestsPanel("own-requests", "Your requests")];
    const age = html("span", { class: "hours-age" });
    const period = chooser("Period", PERIODS, state.days, (days) => ((state.days = Number(days)), refreshPage()));
    const choices = part("choices", period);
    const head = part("head", html("h1", {}, "Compute hours"), part("freshness", age, button("Refresh", refreshPage)), choices, button("Close", closePage));
    const body = part("body", places.notices, toDecide.node, plannedRun(), places.payer, places.cards, places.asking, own.node, places.selected);
    show(places.notices, ["info", "Loading…"], (notice) => alertBox(...notice));
    return { node: part("sheet", head, part("messages"), body), ...places, toDecide, own, age, period, choices, body, latest: latestOnly() };
}

function showSelected() {
    const { projects, closed_projects, is_admin } = state.overview;
    const name = state.selected;
    const own = projects.find((each) => each.name === name);
    const isOverseen = Boolean((own ?? closed_projects.find((each) => each.name === name))?.is_overseen ?? is_admin);
    for (const each of screen.cards.children) each.ariaPressed = each.dataset.project === name;
    show(screen.selected, name && (own || isOverseen) && { name, isOwn: Boolean(own), isOverseen }, projectDetails);
    return Promise.all([screen.selected.firstChild?.refresh(), screen.finder?.refresh()]);
}

async function choose(name) {
    state.selected = name;
    noteInAddress(name);
    const hasCard = [...screen.cards.children].some((each) => each.dataset.project === name);
    const shown = hasCard ? showSelected() : refreshPage();
    // On a phone, or below many cards, the project's panels are out of sight.
    const reveal = () => screen?.selected.getBoundingClientRect().top > innerHeight - 200 && screen.selected.scrollIntoView();
    reveal();
    await shown;
    if (!hasCard) reveal();
}

function showOverview(overview, requests) {
    const { projects, closed_projects, default_project, history, outage } = overview;
    const names = projects.map((each) => each.name);
    const known = [...names, ...closed_projects.map((each) => each.name), ...overview.all_projects];
    if (!outage) state.selected = [overview.project, default_project, ...known].find((name) => known.includes(name)) ?? null;
    Object.assign(state, { overview, offers: requests.offers });
    showEach(screen.notices, notices(overview), (notice) => alertBox(...notice));
    screen.toDecide.refresh(requests.to_decide, requests.more_to_decide);
    screen.own.refresh(requests.own);
    const spent = projects.filter(isSpent).map((each) => each.name);
    // Where not every project has a card, one without may still be open.
    const choices = overview.has_more_projects && history?.project ? [...new Set([...names, history.project])] : names;
    show(screen.payer, history && !outage && (names.length > 0 || history.project) && { history, names: choices, spent, default_project }, historyPanel);
    const cards = [...projects.map((project) => ({ project, isDefault: project.name === default_project })), ...closed_projects];
    showEach(screen.cards, cards, (each) => (each.project ? card(each) : closedCard(each)));
    show(screen.asking, isOffered("ask") && !overview.is_disabled, askButtons);
    if (!screen.finder && (overview.is_admin || overview.has_more_projects)) screen.choices.prepend((screen.finder = projectFinder()).node);
    if (!screen.lists) {
        const [costs, jobs] = [costsPanels(), jobsPanel()];
        screen.body.append(part("pair", costs.map((each) => each.node)), jobs.node);
        screen.lists = [...costs, jobs];
    }
    return Promise.all([!outage && showSelected(), ...screen.lists.map((each) => each.refresh())]);
}

// Never fails. Figures that cannot be renewed stay, under a warning with their age.
async function refreshPage() {
    const [opened, days, project] = [screen, state.days, state.selected ?? ""];
    if (!opened) return;
    opened.triedAt = Infinity;
    try {
        const found = await opened.latest(Promise.all([ask("overview", { project }), ask("requests")]));
        if (!found || screen !== opened) return;
        // With Gold away, the answer has jobs but no projects.
        if (found[0].outage && opened.cards.children.length > 0) throw new Error(found[0].outage);
        // A card may have been pressed meanwhile.
        if (project !== (state.selected ?? "")) found[0].project = state.selected;
        state.shownDays = days;
        const [triedAt, shown] = [Date.now(), showOverview(...found)];
        opened.readAt ??= triedAt;
        await shown;
        Object.assign(opened, { readAt: triedAt, isStale: false });
    } catch (error) {
        if (screen !== opened) return;
        opened.period.control.value = state.days = state.shownDays;
        opened.isStale = true;
        const since = opened.readAt && `The figures below are from ${timeName(opened.readAt)}.`;
        showEach(opened.notices, [["warning", sentences(error.message, since, "The page keeps trying.")]], (notice) => alertBox(...notice));
    }
    opened.triedAt = Date.now();
    showAge();
}

function showAge() {
    const text = screen?.readAt ? `Updated ${ageInWords(Date.now() - screen.readAt)}` : "";
    if (screen && screen.age.textContent !== text) screen.age.textContent = text;
    screen?.age.classList.toggle("stale", Boolean(screen.isStale));
}

// A tab that nobody looks at asks nothing.
function refreshIfDue() {
    const isLive = screen.isStale || state.overview?.outage || state.overview?.jobs.some((job) => !job.cost);
    showAge();
    if (!document.hidden && Date.now() - screen.triedAt >= (isLive ? REFRESH_WITH_LIVE_JOBS_MS : REFRESH_MS)) refreshPage();
}
