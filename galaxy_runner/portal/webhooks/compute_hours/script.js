// The "Compute hours" page. All text enters it as text nodes, and all amounts come worded from the server.
const ROOT = document.querySelector("link[rel=index]").getAttribute("href");
const PERIODS = { 30: "Last 30 days", 90: "Last 90 days", 365: "Last 365 days" };
const DAY_MS = 86400000;
const SOON_DAYS = 14;
const TONES = { completed: "good", waiting: "wait", "on the cluster": "busy", "in progress": "busy", paused: "wait", cancelled: "plain" };

const state = { days: 90, selected: null, overview: null, entered: { cpus: "4" } };
let page = null;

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
const button = (label, onclick) => html("button", { class: "btn btn-secondary btn-sm", onclick }, label);
const alertBox = (kind, text) => html("div", { class: `alert alert-${kind}`, role: "alert" }, text);
const panel = (name, title, action, ...content) =>
    html("section", { class: `hours-panel hours-${name}` }, part("bar", html("h2", {}, title), action), ...content);
const dayName = (date, year = "numeric") =>
    new Date(date).toLocaleDateString("en-GB", { day: "numeric", month: "short", year: year || undefined, timeZone: "UTC" });

async function api(path, options) {
    const response = await fetch(`${ROOT}api/${path}`, options);
    const answer = await response.json().catch(() => ({}));
    if (!response.ok) throw new Error(answer.err_msg || `Galaxy answered with status ${response.status}.`);
    return answer;
}
const ask = (view, more) =>
    api(`webhooks/compute_hours/data?${new URLSearchParams({ view, days: state.days, ...more })}`);

function tell(kind, text) {
    const messages = page?.querySelector(".hours-messages");
    messages?.replaceChildren(alertBox(kind, text));
    messages?.scrollIntoView({ block: "nearest" });
}
const reporting = (action) => (event) => action(event).catch((error) => tell("danger", error.message));

// Galaxy's PUT replaces all preferences and addresses, so the others are sent back as they are.
async function savePreferences(changed) {
    const path = `users/${state.overview.user_id}/information/inputs`;
    const values = {};
    const keep = (prefix, inputs) =>
        inputs
            .filter((input) => input.store !== "vault" && (input.value ?? "") !== "")
            .forEach((input) => (values[`${prefix}|${input.name}`] = input.value));
    for (const group of (await api(path)).inputs) {
        if (group.type === "section") keep(group.name, group.inputs);
        if (group.type === "repeat") group.cache.forEach((inputs, n) => keep(`${group.name}_${n}`, inputs));
    }
    const body = JSON.stringify({ ...values, ...changed });
    await api(path, { method: "PUT", headers: { "Content-Type": "application/json" }, body });
    await load();
}
const saveDefault = (project) => savePreferences({ [state.overview.preference]: project });

function downloadButton(view, more) {
    const download = async () => {
        const file = await ask(view, more);
        // The mark makes Excel read UTF-8.
        const href = URL.createObjectURL(new Blob(["\ufeff", file.csv], { type: "text/csv" }));
        html("a", { href, download: file.file_name }).click();
        setTimeout(() => URL.revokeObjectURL(href), 60000);
        if (file.message) tell("warning", file.message);
    };
    return button("Download CSV", reporting(download));
}

const isSpent = (project) => project.available.credits + project.held.credits <= 0;

function card(project) {
    const end = project.run_out;
    const trouble = isSpent(project)
        ? "No hours left"
        : end?.in_days < SOON_DAYS && `${end.is_by_expiry ? "Ends" : "Runs out"} ${dayName(end.on, null)}`;
    const facts = {
        Held: project.held.text,
        [`Used in ${project.daily_credits.length} days`]: project.used.text,
        Ends: project.ends_on ? dayName(project.ends_on) : isSpent(project) ? "–" : "No end date",
    };
    return html(
        "button",
        { class: "hours-card", "data-project": project.name, "aria-pressed": "false", onclick: reporting(() => select(project.name)) },
        part(
            "name",
            html("strong", {}, project.name),
            project.name === state.overview.default_project && html("span", { class: "hours-tag busy" }, "default"),
            trouble && html("span", { class: "hours-tag bad" }, trouble),
        ),
        part("available", html("b", {}, project.available.text), " available"),
        part("facts", Object.entries(facts).map(([name, text]) => html("span", {}, html("small", {}, name), text))),
        project.share && part("note", `Open to all: your jobs may hold ${project.share.most.text} at a time. The project has ${project.share.of_available.text} free.`),
    );
}

function forecast(project) {
    const { run_out: end, pace_per_day: pace } = project;
    if (isSpent(project)) {
        const next = project.allocations.map((each) => each.starts_on).filter(Boolean).sort()[0];
        return [next ? `No hours are left until ${dayName(next)}.` : "No hours are left."];
    }
    const atPace = pace.credits ? `At the recent pace of ${pace.text} a day, ` : "With no recent use, ";
    if (!end) return [atPace, pace.credits ? "the hours last for over ten years." : "the hours do not run out."];
    const unused = end.unused.credits ? `, with ${end.unused.text} expiring unused.` : ".";
    return [atPace, `the hours ${end.is_by_expiry ? "end" : "run out"} on `, html("b", {}, dayName(end.on)), unused];
}

// Hours used since the period began, continued at the recent pace up to the day on which they run out.
function drawChart(project, width) {
    const box = { left: 52, right: width - 12, top: 26, bottom: 216 };
    const days = project.daily_credits.length;
    const end = !isSpent(project) && project.run_out?.in_days <= 4 * days ? project.run_out : null;
    const ahead = end ? end.in_days : isSpent(project) ? 0 : days / 3;
    let total = 0;
    const totals = [0, ...project.daily_credits.map((credits) => (total += credits / 3600))];
    const projected = total + (ahead * project.pace_per_day.credits) / 3600;
    const [least, most] = [Math.min(...totals), Math.max(...totals, projected, 1)];
    const step = [1, 2, 5, 10]
        .map((factor) => factor * 10 ** Math.floor(Math.log10((most - least) / 6)))
        .find((each) => (most - least) / each <= 6);
    const [low, high] = [Math.floor(least / step), Math.ceil(most / step)];
    const x = (day) => box.left + (day / (days + ahead)) * (box.right - box.left);
    const y = (hours) => box.bottom - ((hours / step - low) / (high - low)) * (box.bottom - box.top);
    const date = (day) => Date.parse(project.first_day) + Math.floor(day) * DAY_MS;
    const line = (kind, x1, y1, x2, y2) => svg("line", { class: kind, x1, y1, x2, y2 });
    const label = (text, left, top, anchor, kind = "") =>
        svg("text", { class: kind, x: left, y: top, "text-anchor": anchor }, text);

    const grid = Array.from({ length: high - low + 1 }, (_, n) => (low + n) * step).flatMap((hours) => [
        line("grid", box.left, y(hours), box.right, y(hours)),
        label(hours.toLocaleString("en", { notation: hours < 1e5 ? "standard" : "compact" }), box.left - 6, y(hours) + 4, "end"),
    ]);
    const tickCount = Math.max(Math.floor(width / 130), 2);
    const ticks = Array.from({ length: tickCount }, (_, n) => (n * (days + ahead)) / tickCount).map((day) =>
        label(dayName(date(day), days + ahead > 300 && "numeric"), x(day), box.bottom + 18, "middle"),
    );
    const curve = totals.map((hours, day) => `${x(day)},${y(hours)}`).join(" ");
    return svg(
        "svg",
        { width, height: box.bottom + 24, role: "img", "aria-label": `Hours used in ${project.name} over time` },
        grid,
        ticks,
        label("Hours used", 0, 12, "start"),
        svg("polygon", { class: "area", points: `${curve} ${x(days)},${y(0)}` }),
        svg("polyline", { class: "used", points: curve }),
        line("ahead", x(days), y(total), box.right, y(projected)),
        svg("circle", { cx: x(days), cy: y(total), r: 4 }),
        label("Today", x(days) - 7, y(total) - 7, "end"),
        end && line("end", box.right, box.top - 8, box.right, box.bottom),
        end && label(`${end.is_by_expiry ? "Ends" : "Runs out"} ${dayName(end.on)}`, box.right, 12, "end", "end"),
    );
}

function usePanel(project) {
    const { default_project, chosen_project, preference } = state.overview;
    let choice = null;
    if (preference && project.is_own && project.name !== default_project) {
        choice = button("Make this my default", reporting(() => saveDefault(project.name)));
    } else if (preference && project.is_own && project.name === chosen_project) {
        choice = button("Stop using as default", reporting(() => saveDefault("")));
    }
    const chart = part("chart");
    new ResizeObserver(() => chart.clientWidth && chart.replaceChildren(drawChart(project, chart.clientWidth))).observe(chart);
    const allocation = ({ left, starts_on, ends_on }) =>
        left.text + (starts_on ? ` from ${dayName(starts_on)}` : "") + (ends_on ? ` until ${dayName(ends_on)}` : " with no end date");
    return panel(
        "use",
        `${project.is_personal ? "Your use" : "Use"} of ${project.name}`,
        choice,
        html("p", { class: "hours-forecast" }, forecast(project)),
        chart,
        part(
            "note",
            `Used in all: ${project.used_ever.text}.`,
            project.allocations.length > 1 && ` Left, holds included: ${project.allocations.map(allocation).join("; ")}.`,
        ),
    );
}

function calculator(project) {
    const result = html("div", { class: "hours-price", role: "status" });
    const figure = (name, label, amount) => part(name, html("small", {}, label), html(name === "most" ? "b" : "strong", {}, amount.text));
    let latest = 0;
    const update = async () => {
        const turn = ++latest;
        const quote = await ask("price", { ...state.entered, project: project.name }).catch((error) => error);
        if (turn !== latest) return;
        const verdict = quote.message || `${project.name} can pay for ${quote.hold?.may_be_stopped ? "its hold" : "this"} now.`;
        result.replaceChildren(
            part("figures", quote.price && [figure("hold", "Held at first", quote.price), quote.most && figure("most", "Costs at most", quote.most)]),
            part("note", [quote.job && `${quote.job}.`, quote.job && quote.caveat, quote.hold?.why].filter(Boolean).join(" ")),
            alertBox({ submit: "success", wait: "warning" }[quote.decision] || "danger", verdict),
            part("note", quote.hold && `${quote.hold.advice} You pay only for the time that it takes.`),
        );
    };
    let timer;
    const field = ([name, label]) => {
        const oninput = (event) => {
            state.entered[name] = event.target.value;
            clearTimeout(timer);
            timer = setTimeout(update, 250);
        };
        const value = state.entered[name] ?? "";
        return html("label", {}, label, html("input", { class: "form-control", name, value, inputmode: "decimal", maxlength: 20, placeholder: "default", oninput }));
    };
    const fields = { cpus: "CPUs", memory: "Memory (GB)", ...(state.overview.has_gpus && { gpus: "GPUs" }), hours: "Time (hours)" };
    // A tool's destination gives whatever is left blank.
    const tools = new Map([["", "Any tool"], ...state.overview.jobs.filter((job) => job.tool && job.project).map((job) => [job.tool, job.name])]);
    if (!tools.has(state.entered.tool)) state.entered.tool = "";
    const chooseTool = (tool) => {
        state.entered.tool = tool;
        return update();
    };
    update();
    return panel("calculator", "Price a job", tools.size > 1 && chooser("Tool", [...tools], state.entered.tool, chooseTool), part("fields", Object.entries(fields).map(field)), result);
}

function table(columns, rows) {
    const headings = columns.map((name) => html("th", { scope: "col" }, name));
    return html("table", {}, html("thead", {}, html("tr", {}, headings)), html("tbody", {}, rows));
}

function membersPanel(whole) {
    const most = Math.max(whole.members[0]?.used.credits ?? 0, 1);
    const row = ({ user, used }) => {
        const bar = part("share");
        bar.style.width = `${Math.max((100 * used.credits) / most, 0)}%`;
        return html("tr", {}, html("td", {}, user), html("td", {}, used.text), html("td", {}, bar));
    };
    return panel(
        "members",
        "Use by member",
        downloadButton("members.csv", { project: whole.name }),
        part("note", `The whole project has ${whole.available.text} available and ${whole.held.text} held, and used ${whole.used.text} in this period.`),
        whole.unconfirmed.length > 0 && part("note", `Awaiting confirmation: ${whole.unconfirmed.join(", ")}. They cannot use the project yet, as Galaxy has not verified their addresses. If you know that they have registered, ask the portal's administrators to confirm them.`),
        whole.members.length > 0 && part("scroll", table(["Member", "Used", ""], whole.members.map(row))),
    );
}

const cell = (name, ...content) => html("td", { "data-column": name }, ...content);
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const exactly = ({ credits }) => credits !== 0 && counted(credits, "credit");
const yearOf = (time) => (new Date(time).getFullYear() === new Date().getFullYear() ? undefined : "numeric");
const timeName = (time) => new Date(time).toLocaleString("en-GB", { day: "numeric", month: "short", year: yearOf(time), hour: "2-digit", minute: "2-digit" });
const statusTag = (status) => html("span", { class: `hours-tag ${TONES[status] ?? "bad"}` }, status);

function jobRow(job) {
    const figure = (name, amount, more) => cell(name, amount ? [amount.text, html("small", {}, more ?? exactly(amount))] : "–");
    return html(
        "tr",
        { "data-job": job.id ?? false },
        cell("Job", job.id ? html("a", { href: `${ROOT}jobs/${job.id}/view` }, job.name) : job.name, html("small", {}, timeName(job.time))),
        cell("Project", job.project || "–"),
        figure("Held", job.held, job.is_held ? (job.may_be_stopped ? "held so far" : "held now") : "released"),
        job.most ? figure("Cost", job.most, "at most") : figure("Cost", job.cost),
        cell("Status", statusTag(job.status), job.note && html("small", {}, job.note)),
    );
}

function jobsPanel({ jobs, has_older_jobs, about_holds }) {
    if (!jobs.length) return panel("jobs", "Your recent jobs", null, part("note", "You have run no job that counts here yet."));
    const list = table(["Job", "Project", "Held", "Cost", "Status"], jobs.map(jobRow));
    let before = jobs.at(-1).created_at;
    const showOlder = async () => {
        older.disabled = true;
        const more = await ask("jobs", { before }).finally(() => (older.disabled = false));
        list.tBodies[0].append(...more.jobs.map(jobRow));
        before = more.jobs.at(-1)?.created_at;
        if (!more.has_older_jobs) older.remove();
    };
    const older = button("Show older jobs", reporting(showOlder));
    return panel("jobs", "Your recent jobs", downloadButton("jobs.csv"), list, has_older_jobs && older, part("note", `On a job's form: ${about_holds}`));
}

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
    const details = html("details", { ontoggle: reporting(open) }, html("summary", { class: "hours-line" }, name, costOf(run)), inside);
    return html("li", { "data-run": run.id ?? false }, details);
}

function historyRow(each) {
    const name = each.name ?? "A history that you no longer have";
    const days = [...new Set([each.first_time, each.time].map((time) => dayName(time)))].join(" to ");
    const link = each.id ? html("a", { href: `${ROOT}histories/view?id=${each.id}` }, name) : name;
    return html("li", { "data-history": each.id ?? false }, part("line", html("span", {}, link, html("small", {}, `${days} · ${jobCounts(each)}`)), costOf(each)));
}

// Filled after the rest of the page, which a history of very many jobs would otherwise hold up.
function costsPanel(view, title, row, none) {
    const list = html("ul", {});
    let before;
    const showMore = async () => {
        const found = await ask(view, before && { before });
        const rows = found[view].map(row);
        if (document.activeElement === more) queueMicrotask(() => rows[0]?.querySelector("summary, a")?.focus());
        list.append(...rows);
        before = found[view].at(-1)?.at;
        more.hidden = !found.has_older;
        if (!list.children.length) list.replaceWith(part("note", none));
    };
    let asking = null;
    const once = reporting(() => (asking ??= showMore().finally(() => (asking = null))));
    const more = button(`Show older ${view}`, once);
    more.hidden = true;
    once();
    return panel(view, title, null, list, more);
}

const analyses = () =>
    part(
        "analyses",
        costsPanel("runs", "Cost by workflow run", runRow, "Your workflow runs will be listed here, with their steps."),
        costsPanel("histories", "Cost by history", historyRow, "Your histories will be listed here once they have run jobs."),
    );

// Galaxy's run form has no place for an estimate, so the page gives it when it is opened over that form.
function plannedRun() {
    const query = new URLSearchParams(location.search);
    const place = part("planned");
    if (location.pathname !== `${ROOT}workflows/run` || !query.has("id") || query.get("instance") === "true") return place;
    const show = (found) => place.append(panel("workflow", `Before you run “${found.name}”`, null, nextRun(found)));
    reporting(() => ask("workflow", { workflow_id: query.get("id") }).then(show))();
    return place;
}

async function select(name) {
    state.selected = name;
    const details = page.querySelector(".hours-details");
    page.querySelectorAll(".hours-card").forEach((each) => each.setAttribute("aria-pressed", each.dataset.project === name));
    page.querySelectorAll("[aria-label='Any project']").forEach((each) => (each.value = name));
    const own = state.overview.projects.find((project) => project.name === name);
    details.replaceChildren(...(own ? [usePanel(own), calculator(own)] : []));
    const turn = (details.turn = {});
    if (own && !own.is_overseen) return;
    const whole = await ask("project", { project: name });
    if (details.turn === turn) details.append(...(own ? [] : [usePanel(whole)]), membersPanel(whole));
}

function chooser(label, options, chosen, onchange) {
    const entries = options.map(([value, text]) => html("option", { value, selected: value === String(chosen) }, text));
    return html("select", { class: "custom-select", "aria-label": label, onchange: reporting((event) => onchange(event.target.value)) }, entries);
}

function historyPanel({ history, projects, default_project }) {
    const names = projects.map((project) => project.name);
    const isClosed = history.project && !names.includes(history.project);
    const options = [["", `Your default project (${default_project})`], ...names.map((name) => [name, name])];
    if (isClosed) options.push([history.project, `${history.project} (not open to you)`]);
    const save = async (project) => {
        list.disabled = true;
        try {
            await savePreferences(await ask("choice", { history_id: history.id, project }));
        } finally {
            // If that failed, the list must not show a project that does not pay.
            list.value = history.project ?? "";
            list.disabled = false;
        }
        page?.querySelector(".hours-history select")?.focus();
        tell("success", `From now on, ${project || "your default project"} pays in the history “${history.name}”.`);
    };
    const list = chooser("Project of this history", options, history.project ?? "", save);
    return html(
        "section",
        { class: "hours-panel hours-history" },
        html("div", {}, html("h2", {}, `Who pays in the history “${history.name}”`), part("note", "For its workflows, and for its jobs that name no project.")),
        list,
        isClosed && alertBox("warning", `Project ${history.project} is not open to you, so these jobs are refused. Choose another.`),
    );
}

async function load() {
    const [opened, days] = [page, state.days];
    const overview = await ask("overview");
    if (page !== opened || state.days !== days) return;
    state.overview = overview;
    const { projects, all_projects, default_project, chosen_project, outage } = overview;
    const own = projects.map((project) => project.name);
    const selected = [state.selected, default_project, own[0], all_projects[0]].find((name) => own.includes(name) || all_projects.includes(name));
    const choices = [
        all_projects.length > 0 && chooser("Any project", all_projects.map((name) => [name, name]), selected, select),
        chooser("Period", Object.entries(PERIODS), days, (value) => ((state.days = Number(value)), load())),
    ];
    page.querySelector(".hours-choices").replaceChildren(...choices.filter(Boolean));
    page.querySelector(".hours-messages").replaceChildren();
    const short = overview.short_of_hours.map((each) => alertBox("danger", each.message));
    const payer = overview.history && !outage && (own.length || overview.history.project) ? [historyPanel(overview)] : [];
    page.querySelector(".hours-body").replaceChildren(...short, plannedRun(), ...payer, part("cards", projects.map(card)), part("details"), analyses(), jobsPanel(overview));
    if (outage) tell("warning", outage);
    else if (overview.awaits_confirmation) tell("warning", "Your e-mail address was invited before your account had it. Ask the portal's administrators to confirm it, and its projects become yours.");
    else if (!selected) tell("info", "You have no project yet. Ask a project's manager or the portal's administrators to add you.");
    else if (own.length && !own.includes(default_project)) {
        const whose = chosen_project ? "Your" : "The";
        tell("warning", `${whose} default project, ${default_project}, is not open to you. Choose one of yours as your default, for a history, or on each job's form.`);
    }
    if (selected) await select(selected);
}

// Galaxy declares no viewport, so a phone would show the page as a shrunken desktop. Without the minimum,
// the page would be as wide as what it covers.
const DEVICE_WIDTH = "width=device-width, initial-scale=1, minimum-scale=1";
const viewport = html("meta", { name: "viewport" });

function closePage() {
    page?.remove();
    viewport.content = ""; // Removing it alone would leave it in force.
    viewport.remove();
    page = null;
    if (location.hash === "#compute-hours") history.replaceState(history.state, "", location.pathname + location.search);
}

function openPage() {
    closePage();
    page = html(
        "div",
        { id: "compute-hours-page", role: "region", "aria-label": "Compute hours", tabindex: -1 },
        part(
            "sheet",
            part("head", html("h1", {}, "Compute hours"), part("choices"), button("Close", closePage)),
            part("messages", alertBox("info", "Loading…")),
            part("body"),
        ),
    );
    page.style.setProperty("--below-masthead", `${document.getElementById("masthead")?.getBoundingClientRect().bottom ?? 0}px`);
    viewport.content = DEVICE_WIDTH;
    document.head.append(viewport);
    document.body.append(page);
    page.focus();
    reporting(load)();
}

// A redirect to the login form keeps the link's hash.
const isLinked = () => location.hash === "#compute-hours" && !location.pathname.startsWith(`${ROOT}login`);
const openIfLinked = () => (isLinked() ? openPage() : closePage());

// Galaxy runs this script again whenever it shows that a job or a workflow was submitted.
if (!window.hasComputeHours) {
    window.hasComputeHours = true;
    window.addEventListener("compute-hours", openPage);
    window.addEventListener("popstate", openIfLinked);
    document.addEventListener("keydown", (event) => event.key === "Escape" && closePage());
    // Any other item of the masthead leads to something that the page would cover.
    document.addEventListener("click", (event) => event.target.closest("#masthead a") && closePage(), true);
    openIfLinked();
}
