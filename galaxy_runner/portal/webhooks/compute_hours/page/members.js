// For those who oversee a project: its members, what each used, and what a manager can do about them.
const ORDERS = [["use", "Most used first"], ["address", "By address"], ["newest", "Newest users first"], ["managers", "Managers first"]];
const CAP_PERIODS = [["", "In all"], ["month", "Each month"], ["quarter", "Each quarter"], ["year", "Each year"]];

// As people paste them: from a spreadsheet's column, or from a mail's "Ann Lee <ann@example.org>, …".
const addressesIn = (text) =>
    text
        .replace(/("[^"]*"|[^,;\n<@]*)\s*<([^>]*)>/g, " $2 ")
        .split(/[\s,;]+/)
        .filter(Boolean);

function addMembers(project) {
    actionDialog(`Add members to ${project}`, {
        about: "They can spend its hours from their next job. Somebody who has no account yet is invited.",
        fields: [{ name: "users", label: "E-mail addresses", kind: "textarea", rows: 4, required: true, autocapitalize: "off", spellcheck: "false", hint: "One on a line, or with commas. At most 100 at a time." }],
        buttons: { Add: ({ users = "" }) => ({ action: "add_members", project, users: addressesIn(users) }) },
    });
}

function removeMember(project, member) {
    const stays = member.groups.length > 0 && `They stay a member through ${member.groups.join(", ")}.`;
    actionDialog(`Remove ${member.user} from ${project}?`, {
        about: stays || "Their new jobs cannot use it. Those that are running go on, and are charged to it.",
        fields: [reasonField("Reason")],
        buttons: { Remove: (entered) => ({ action: "remove_members", project, users: [member.address ?? member.user_id], ...entered }) },
    });
}

const mayChange = (cap) => !cap?.is_fixed || state.overview.is_admin;

// Without a member, the cap that each of them has.
function setCap(project, cap, member) {
    const action = { action: "set_cap", project, ...(member && { user: member.address ?? member.user_id }) };
    const outranks = member ? "It outranks the cap for each member." : "A member's own cap outranks it.";
    actionDialog(`Cap for ${member?.user ?? "each member"} in ${project}`, {
        about: `The most that ${member ? "they" : "each"} may spend. What they have used and what their jobs hold count. ${outranks}`,
        fields: [
            { name: "hours", label: "Hours", ...HOURS_INPUT, required: true, value: cap ? String(+(cap.most.credits / 3600).toFixed(4)) : "" },
            { name: "every", label: "Counted", options: CAP_PERIODS, value: cap?.every ?? "" },
        ],
        buttons: { "Set the cap": (entered) => ({ ...action, ...entered }), ...(cap && { "Remove the cap": () => ({ ...action, hours: null }) }) },
    });
}

function confirmInvitation(project, address) {
    actionDialog(`Confirm ${address}?`, {
        about: "An account took this address after it was invited, and Galaxy has not verified it. Confirm only if this person has told you that they registered.",
        buttons: { Confirm: () => ({ action: "confirm", project, users: [address] }) },
    });
}

function memberRow({ project, member, most, may }) {
    const { user, used, role, cap, own_hours: own } = member;
    const bar = part("share");
    bar.style.width = `${Math.max((100 * used.credits) / most, 0)}%`;
    const act = (label, onclick) => button(label, onclick, { "aria-label": `${label} ${user}` });
    const mayRemove = may.remove_members && member.by_hand && (role === "member" || state.overview.is_admin);
    return html(
        "tr",
        { "data-key": member.user_id, "data-member": user },
        cell("Member", html("span", { class: "hours-who" }, user), " ", role === "manager" && tag("busy", "manager"), html("small", {}, member.groups.length > 0 && `From ${member.groups.join(", ")}`, role === null && "Not a member")),
        cell("Used", used.text, bar),
        cell("Own hours", own ? `${own.text} left` : "–"),
        cell("Cap", cap ? [capInWords(cap), " ", cap.is_reached && tag("bad", "reached"), html("small", {}, `${cap.left.text} left${mayChange(cap) ? "" : ", set by the administrators"}`)] : "–"),
        cell("Actions", part("buttons", may.set_cap && role && mayChange(cap?.is_own && cap) && act("Cap", () => setCap(project, cap?.is_own && cap, member)), mayRemove && act("Remove", () => removeMember(project, member)))),
    );
}

function projectSummary({ whole, may }, addUp) {
    const { name, cap_for_each: cap, unconfirmed } = whole;
    const figures = whole.is_partial
        ? `Its shared hours have ${whole.available.text} available and ${whole.held.text} held. Members' own hours are not counted in that. All used ${whole.used.text} in this period.`
        : `The whole project has ${whole.available.text} available and ${whole.held.text} held, and used ${whole.used.text} in this period.`;
    const groups = whole.groups.map((rule) => `Everyone in ${rule.name} is a ${rule.role}.`);
    const waiting = (address) => html("li", { "data-key": address }, part("line", html("span", {}, address), may.confirm && button("Confirm", () => confirmInvitation(name, address), { "aria-label": `Confirm ${address}` })));
    return part(
        "summary",
        note(sentences(figures, ...remarks(whole), cap && `Each member's cap is ${capInWords(cap)}${mayChange(cap) ? "" : ", as set by the portal's administrators"}.`, groups)),
        part(
            "buttons",
            may.add_members && button("Add members", () => addMembers(name), { class: "btn btn-primary btn-sm" }),
            may.set_cap && mayChange(cap) && button("Cap for each member", () => setCap(name, cap)),
            may.ask && button("Ask for more hours", () => askForHours(name)),
            may.ask && whole.last_end_on && button("Ask for a later end", () => askForLaterEnd(name, whole.last_end_on)),
            whole.is_partial && button("Add up members' own hours", addUp),
        ),
        unconfirmed.length > 0 &&
            part(
                "unconfirmed",
                html("h3", {}, "Awaiting confirmation"),
                note(sentences("They cannot use the project yet, as Galaxy has not verified their addresses.", !may.confirm && "If you know that they have registered, ask the portal's administrators to confirm them.")),
                html("ul", {}, unconfirmed.map(waiting)),
            ),
    );
}

function membersPanel(project) {
    const [summary, count, orderPlace, body, none] = [part("place"), html("span", {}), part("place"), html("tbody", {}), note()];
    const wanted = {};
    let [may, most] = [{}, 1];
    const pageOf = (found, offset) => {
        if (!offset) most = Math.max(...found.members.map((each) => each.used.credits), 1);
        return { items: found.members.map((member) => ({ project, member, most, may })), hasMore: found.has_more_members };
    };
    const readPage = async ({ length: offset }) => pageOf(await ask("members", { project, ...wanted, offset }), offset);
    const list = growingList(body, "Show more members", readPage, memberRow);
    const rows = table(["Member", "Used", "Own hours", "Cap", ""], body);
    const listed = (found) => {
        if (!found) return;
        rows.hidden = !found.items.length;
        none.textContent = rows.hidden ? (wanted.search ? `No address here has “${wanted.search}” in it.` : "Nobody is listed yet.") : "";
        rows.classList.toggle("without-own", !found.items.some(({ member }) => member.own_hours));
        rows.classList.toggle("without-caps", !found.items.some(({ member }) => member.cap));
    };
    const want = async (more) => (Object.assign(wanted, more), listed(await list.restart()));
    const addUp = async () => {
        const whole = await ask("project", { project, everything: 1 });
        tell("info", `With its members' own hours, ${project} has ${whole.available.text} available and ${whole.held.text} held.`);
    };
    const refresh = async (whole) => {
        // A disabled project is its administrators' alone to change.
        const isOpen = !whole.is_disabled || state.overview.is_admin;
        may = Object.fromEntries(["add_members", "remove_members", "confirm", "set_cap", "ask"].map((action) => [action, isOpen && isOffered(action)]));
        count.textContent = whole.member_count ? ` (${whole.member_count.toLocaleString("en")})` : "";
        show(summary, { whole, may }, (item) => projectSummary(item, addUp));
        show(orderPlace, wanted.order ?? whole.order, (order) => chooser("Order", ORDERS, order, (chosen) => want({ order: chosen })));
        listed(await list.refresh(wanted.search || wanted.order ? null : pageOf(whole, 0)));
    };
    const filters = part("filters", searchField("Find a member", (search) => want({ search })), orderPlace);
    return { node: panel("members", [`Members of ${project}`, count], downloadButton("members.csv", { project }), summary, filters, html("div", { class: "hours-scroll", tabindex: 0, role: "group", "aria-label": "Members" }, rows, none, list.more)), refresh };
}

function changesPanel(project) {
    const items = html("ul", {});
    const readPage = async (changes) => {
        const found = await ask("changes", { project, ...(changes.length > 0 && { before: changes.at(-1).id }) });
        return { items: found.changes, hasMore: found.has_older };
    };
    const row = ({ action, user, by, time, reason }) =>
        html("li", {}, part("line", html("span", {}, user ? `${user}: ${action}` : action, html("small", {}, [timeName(time), `by ${by}`, reason].filter(Boolean).join(" · ")))));
    const list = growingList(items, "Show older changes", readPage, row);
    const scroller = html("div", { class: "hours-scroll", tabindex: 0, role: "group", "aria-label": "Changes" }, items, list.more);
    return { node: panel("changes", `Changes to ${project}`, null, scroller), refresh: () => list.refresh() };
}
