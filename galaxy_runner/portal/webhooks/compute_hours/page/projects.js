// A project's figures: its card, its forecast, and whether it pays by default or in the open history.
const SOON_DAYS = 14;

// For the viewer, whose cap may be spent while the project has hours. What is only held may come back.
const isSpent = (project) => project.is_spent || Boolean(project.cap?.is_spent);
// The card has one date that is called its end.
const endVerb = ({ run_out: end, ends_on }) => (end.is_by_expiry && end.on === ends_on ? "Ends" : "Runs out");

function trouble(project) {
    if (project.cap?.is_reached) return "At your cap";
    if (project.is_spent) return "No hours left";
    return project.run_out?.in_days < SOON_DAYS && `${endVerb(project)} ${dayName(project.run_out.on, null)}`;
}

function renewalInWords({ hours, every, next_on, is_personal }, isOwn) {
    const whose = is_personal ? (isOwn ? "You get" : "Each member gets") : "The project gets";
    if (!every) return `${whose} ${hours.text}.`;
    return `${whose} ${hours.text} a ${every}${next_on ? `, next on ${dayName(next_on)}` : ""}. What is unused lapses.`;
}

// What the figures alone would not tell.
function remarks(project) {
    const { share, cap, expiring, next, held_elsewhere: elsewhere } = project;
    return [
        cap && `Your cap is ${capInWords(cap)}, with ${cap.left.text} left${cap.back_on ? `. It starts afresh on ${dayName(cap.back_on)}` : ""}.`,
        share && `Open to all: your jobs may hold ${share.most.text} at a time. The project has ${share.of_available.text} free.`,
        project.renewals.map((each) => renewalInWords(each, project.is_own)),
        expiring && `Expiring on ${dayName(expiring.on)} if unused: ${expiring.left.text}.`,
        next && `From ${dayName(next.on)}: ${next.left.text} more.`,
        elsewhere && `Other projects draw on these hours too${elsewhere.credits ? `, and hold ${elsewhere.text}` : ""}.`,
    ];
}

function cardOf(name, tags, ...content) {
    const attributes = { class: "hours-card", "data-project": name, "data-key": name, onclick: reporting(() => choose(name)) };
    return html("button", attributes, part("name", html("strong", {}, name), tags), ...content);
}

function card({ project, isDefault }) {
    const renews = project.renewals.find((each) => each.next_on);
    const facts = { Held: project.held.text, [`Used in ${project.daily_credits.length} days`]: project.used.text };
    if (renews && !project.ends_on) facts.Renews = dayName(renews.next_on);
    else facts.Ends = project.ends_on ? dayName(project.ends_on) : project.is_spent ? "–" : "No end date";
    return cardOf(
        project.name,
        [isDefault && tag("busy", "default"), project.is_overseen && !state.overview.is_admin && tag("plain", "manager"), trouble(project) && tag("bad", trouble(project))],
        part("available", html("b", {}, project.available.text), " available"),
        part("facts", Object.entries(facts).map(([name, text]) => html("span", {}, html("small", {}, name), text))),
        note(sentences(...remarks(project))),
    );
}

function closedCard({ name, is_disabled }) {
    const why = is_disabled ? "It takes no new jobs until the portal's administrators enable it." : "You manage it, and cannot spend its hours.";
    return cardOf(name, [is_disabled && tag("bad", "disabled")], note(why));
}

function forecast(project) {
    const { run_out: end, pace_per_day: pace } = project;
    if (project.is_disabled) return ["This project is disabled, so it takes no new jobs. Its hours are kept."];
    const back = end?.back_on;
    if (project.is_spent) return [back ? `No hours are left until ${dayName(back)}.` : "No hours are left."];
    const whose = project.held_elsewhere ? ", other projects included" : "";
    const atPace = pace.credits ? `At the recent pace of ${pace.text} a day${whose}, ` : "With no recent use, ";
    if (!end && project.renewals.some((each) => each.next_on)) return [atPace, "the hours last until they renew."];
    if (!end) return [atPace, pace.credits ? "the hours last for over ten years." : "the hours do not run out."];
    const unused = end.unused.credits ? `, with ${end.unused.text} expiring unused.` : ".";
    return [atPace, `the hours ${end.is_by_expiry ? "end" : "run out"} on `, html("b", {}, dayName(end.on)), unused, back && ` More come on ${dayName(back)}.`];
}

const noHoursWarning = (name) => `${name} has no hours for you now. Jobs that it must pay for are refused until it has some.`;

function defaultButton(project, { default_project, chosen_project, preference }) {
    if (!preference || !project.is_own) return null;
    const save = (name) => savePreferences(() => ({ [preference]: name }));
    if (project.name === default_project) return project.name === chosen_project && button("Stop using as default", () => save(""));
    const anyway = async () => (await save(project.name), `${project.name} is your default project.`);
    const askFirst = () => openDialog(`Make ${project.name} your default?`, { about: noHoursWarning(project.name), buttons: { "Make it my default": anyway } });
    return button("Make this my default", isSpent(project) ? askFirst : () => save(project.name));
}

function usePanel({ project, defaults }) {
    const chart = part("chart");
    new ResizeObserver(() => chart.clientWidth && chart.replaceChildren(drawChart(project, chart.clientWidth))).observe(chart);
    const allocation = ({ left, starts_on, ends_on }) =>
        left.text + (starts_on ? ` from ${dayName(starts_on)}` : "") + (ends_on ? ` until ${dayName(ends_on)}` : " with no end date");
    return panel(
        "use",
        [`${project.is_personal ? "Your use" : "Use"} of ${project.name} `, project.is_disabled && tag("bad", "disabled")],
        defaultButton(project, defaults),
        project.has_forecast && html("p", { class: "hours-forecast" }, forecast(project)),
        chart,
        note(`Used in all: ${project.used_ever.text}.`, project.allocations.length > 1 && ` Left, holds included: ${project.allocations.map(allocation).join("; ")}.`),
    );
}

function historyPanel({ history, names, spent, default_project }) {
    const isClosed = history.project && !names.includes(history.project);
    const options = [["", `Your default project (${default_project})`], ...names.map((name) => [name, spent.includes(name) ? `${name} (no hours left)` : name])];
    if (isClosed) options.push([history.project, `${history.project} (not open to you)`]);
    const save = async (project) => {
        try {
            await savePreferences(() => ask("choice", { history_id: history.id, project }));
        } finally {
            // If that failed, the list must not show a project that does not pay.
            if (choice.control.value === project) choice.control.value = history.project ?? "";
        }
        tell("success", `From now on, ${project || "your default project"} pays in the history “${history.name}”.`);
    };
    const choice = chooser("Project of this history", options, history.project ?? "", save);
    return html(
        "section",
        { class: "hours-panel hours-history" },
        html("div", {}, html("h2", { tabindex: -1 }, `Who pays in the history “${history.name}”`), note("For its workflows, and for its jobs that name no project.")),
        choice,
        isClosed && alertBox("warning", `Project ${history.project} is not open to you, so these jobs are refused. Choose another.`),
        spent.includes(history.project) && alertBox("warning", noHoursWarning(history.project)),
    );
}

// For administrators, and for those who may spend in more projects than have cards.
function projectFinder() {
    const [place, latest] = [part("found"), latestOnly()];
    let search = "";
    const list = ({ found: projects, has_more, selected }) => {
        const entries = projects.map(({ name, is_disabled }) => [name, is_disabled ? `${name} (disabled)` : name]);
        const count = projects.length ? `Choose one of ${has_more ? "the first " : ""}${projects.length}` : "None found";
        return chooser("Any project", [["", count], ...entries], selected, (name) => name && choose(name));
    };
    const refresh = async () => {
        const found = await latest(ask("projects", { search }));
        if (!found) return;
        field.hidden &&= !found.has_more;
        show(place, { ...found, selected: state.selected }, list);
    };
    const field = searchField("Find a project", (text) => ((search = text), refresh()));
    field.hidden = true;
    return { node: part("finder", field, place), refresh };
}
