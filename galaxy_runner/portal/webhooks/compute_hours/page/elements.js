// Elements, and their upkeep. All text enters the page as text nodes.
function fill(node, attributes, children) {
    for (const [name, value] of Object.entries(attributes)) {
        if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
        else if (value !== false) node.setAttribute(name, value);
    }
    node.append(...children.flat().filter((child) => child));
    return node;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
    fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const part = (name, ...children) => html("div", { class: `hours-${name}` }, ...children);
const note = (...children) => part("note", ...children);
const tag = (tone, text) => html("span", { class: `hours-tag ${tone}` }, text);
const cell = (name, ...content) => html("td", { "data-column": name }, ...content);
const button = (label, onclick, more = {}) =>
    html("button", { type: "button", class: "btn btn-secondary btn-sm", onclick: reporting(onclick), ...more }, label);
const alertBox = (kind, ...content) => html("div", { class: `alert alert-${kind}`, role: "alert" }, ...content);
const panel = (name, title, action, ...content) =>
    html("section", { class: `hours-panel hours-${name}` }, part("bar", html("h2", { tabindex: -1 }, title), action), ...content);

function table(columns, body) {
    const headings = columns.map((name) => html("th", { scope: "col" }, name));
    return html("table", {}, html("thead", {}, html("tr", {}, headings)), body);
}

const optionsOf = (options, chosen) =>
    options.map(([value, text]) => html("option", { value, selected: value === String(chosen) }, text));

function chooser(label, options, chosen, onchange) {
    const list = html("select", { class: "custom-select", onchange: reporting(() => onchange(list.value)) }, optionsOf(options, chosen));
    return html("label", { class: "hours-choice" }, html("span", {}, label), fill(list, { "aria-label": label }, []));
}

// Calls once the typing pauses.
function afterPause(action) {
    let timer;
    return () => {
        clearTimeout(timer);
        timer = setTimeout(reporting(action), 250);
    };
}

function searchField(label, onsearch) {
    const oninput = afterPause(() => onsearch(input.value.trim()));
    const input = html("input", { type: "search", class: "form-control", maxlength: 200, oninput });
    return html("label", { class: "hours-choice" }, html("span", {}, label), input);
}

// Of calls that overlap, only the latest is used. The others give undefined.
function latestOnly() {
    let latest;
    return async (promise) => {
        latest = promise;
        const [result] = await Promise.allSettled([promise]);
        if (latest === promise && result.status === "rejected") throw result.reason;
        return latest === promise ? result.value : undefined;
    };
}

const FOCUSABLE = "a[href], button, input, select, summary, h2";

// Notes where the keyboard is. The function that it gives puts it back on the same control, or else near it.
function noteFocus(place) {
    const focused = place.contains(document.activeElement) && document.activeElement;
    const nameOf = (node) => [node.tagName, node.closest("[data-key]")?.dataset.key, node.matches("summary, .hours-card") || node.ariaLabel || node.textContent].join();
    const name = focused && nameOf(focused);
    return () => {
        if (!focused || document.activeElement === focused) return;
        const same = [...place.querySelectorAll(FOCUSABLE)].find((node) => nameOf(node) === name);
        for (const node of [page, same ?? (place.closest("section") ?? place).querySelector("h2")]) node?.focus({ preventScroll: true });
    };
}

// One node for each item. What has not changed is left alone, with its focus, selection and open parts.
function showEach(place, items, render) {
    const before = place.shown ?? new Map();
    const texts = items.map((item) => JSON.stringify(item));
    place.shown = new Map(texts.map((text, n) => [text, before.get(text) ?? render(items[n])]));
    const [nodes, refocus] = [[...place.shown.values()], noteFocus(place)];
    for (const old of [...place.children]) if (!nodes.includes(old)) old.remove();
    nodes.forEach((node, n) => place.children[n] === node || place.insertBefore(node, place.children[n] ?? null));
    refocus();
}

const show = (place, item, render) => showEach(place, item ? [item] : [], render);

// A list that grows by a button, and that is refreshed as far as it has grown.
// `readPage(items so far)` gives { items, hasMore }.
function growingList(place, moreLabel, readPage, render) {
    const latest = latestOnly();
    let pages = 1;
    const read = async (first) => {
        let found = first ?? (await readPage([]));
        const items = [...found.items];
        for (let n = 1; n < pages && found.hasMore; n++) items.push(...(found = await readPage(items)).items);
        return { items, hasMore: found.hasMore };
    };
    const refresh = async (first) => {
        const found = await latest(read(first));
        if (!found) return;
        showEach(place, found.items, render);
        more.hidden = !found.hasMore;
        return found;
    };
    const more = button(moreLabel, async () => {
        const count = place.children.length;
        pages++;
        await refresh();
        const added = place.children[count];
        (added?.querySelector(FOCUSABLE) ?? (added && fill(added, { tabindex: -1 }, [])))?.focus();
    });
    more.hidden = true;
    return { more, refresh, restart: () => ((pages = 1), refresh()) };
}
