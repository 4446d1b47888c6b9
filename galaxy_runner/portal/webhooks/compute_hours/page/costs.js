// What workflow runs and histories have cost, and what the next run is likely to.
function jobCounts(each) {
    const { charged_jobs: charged, open_jobs: open, free_jobs: free, observed_jobs: observed } = each;
    const all = charged + open + free + observed;
    const kinds = [[open, "not charged yet"], [free, "free"], [observed, "not charged"]].filter(([count]) => count);
    return [counted(all, "job"), ...kinds.map(([count, kind]) => (count === all ? kind : `${count.toLocaleString("en")} ${kind}`))].join(", ");
}

function costOf(each) {
    const isOpen = each.open_jobs > 0 || each.status === "in progress";
    const below = [isOpen ? "so far" : exactly(each.cost), each.held.credits > 0 && `${each.held.text} held`];
    return html("span", { class: "hours-cost" }, html("b", {}, each.cost.text), html("small", {}, below.filter(Boolean).join(", ")));
}

function nextRun({ estimate, message }) {
    if (!estimate) return part("next", part("note", message));
    const unit = estimate.is_per_item ? " for each item of its input collection" : estimate.items ? ` for a collection of ${counted(estimate.items, "item")}` : "";
    return part("next", "The next run is likely to cost ", html("b", {}, estimate.typical.text), `${unit}.`, part("note", message));
}

function stepRow(step) {
    const place = [step.label && step.name, step.within.length > 0 && `in ${step.within.join(" / ")}`].filter(Boolean).join(", ");
    const name = html("span", {}, `${step.step}: ${step.label ?? step.name}`, html("small", {}, [place, jobCounts(step)].filter(Boolean).join(" · ")));
    return html("li", { "data-step": step.step }, part("line", name, costOf(step)));
}

function runRow(run) {
    const inside = part("steps");
    const open = async () => {
        if (!details.open) return;
        // A workflow that is no longer shared with the viewer has no next run.
        const next = run.workflow_id && ask("workflow", { workflow_id: run.workflow_id }).catch(() => null);
        const [{ steps }, forecast] = await Promise.all([ask("steps", { at: run.at }), next]);
        const link = run.id && html("a", { href: `${ROOT}workflows/invocations/${run.id}` }, "Open this run in Galaxy");
        inside.replaceChildren(...[html("ul", { "aria-label": "Steps" }, steps.map(stepRow)), forecast && nextRun(forecast), link].filter(Boolean));
    };
    const name = html("span", {}, run.name ?? "A run that Galaxy no longer has", " ", run.status && statusTag(run.status), html("small", {}, `${timeName(run.time)} · ${jobCounts(run)}`));
    // A run whose figures have changed stays open.
    const wasOpen = Boolean(page.querySelector(`[data-key="run ${run.at}"] > [open]`));
    const details = html("details", { ontoggle: reporting(open), open: wasOpen }, html("summary", { class: "hours-line" }, name, costOf(run)), inside);
    return html("li", { "data-run": run.id ?? false, "data-key": `run ${run.at}` }, details);
}

function historyRow(each) {
    const name = each.name ?? "A history that you no longer have";
    const days = [...new Set([each.first_time, each.time].map((time) => dayName(time)))].join(" to ");
    const link = each.id ? html("a", { href: `${ROOT}histories/view?id=${each.id}` }, name) : name;
    return html("li", { "data-history": each.id ?? false }, part("line", html("span", {}, link, html("small", {}, `${days} · ${jobCounts(each)}`)), costOf(each)));
}

function costsPanel(view, title, row, whenEmpty) {
    const [items, none] = [html("ul", {}), note(whenEmpty)];
    const readPage = async (rows) => {
        const found = await ask(view, rows.length > 0 && { before: rows.at(-1).at });
        return { items: found[view], hasMore: found.has_older };
    };
    const list = growingList(items, `Show older ${view}`, readPage, row);
    let readFor = null;
    // Adding up a history of very many jobs is slow, so it is done only when costs may have changed.
    const refresh = async () => {
        const figures = JSON.stringify([state.overview.jobs, state.overview.projects.map((each) => [each.held, each.used_ever])]);
        const found = figures !== readFor && (await list.refresh());
        if (!found) return;
        none.hidden = found.items.length > 0;
        readFor = found.items.some((each) => each.open_jobs || each.status === "in progress") ? null : figures;
    };
    none.hidden = true;
    return { node: panel(view, title, null, items, none, list.more), refresh };
}

const costsPanels = () => [
    costsPanel("runs", "Cost by workflow run", runRow, "Your workflow runs will be listed here, with their steps."),
    costsPanel("histories", "Cost by history", historyRow, "Your histories will be listed here once they have run jobs."),
];

// Galaxy's run form has no place for an estimate, so the page gives it when it is opened over that form.
function plannedRun() {
    const query = new URLSearchParams(location.search);
    const place = part("planned");
    if (location.pathname !== `${ROOT}workflows/run` || !query.has("id") || query.get("instance") === "true") return place;
    const show = (found) => place.append(panel("workflow", `Before you run “${found.name}”`, null, nextRun(found)));
    reporting(() => ask("workflow", { workflow_id: query.get("id") }).then(show))();
    return place;
}
