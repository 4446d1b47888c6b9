// Asking for hours, a later end, a place or a new project; deciding; and what became of each request.
const REQUEST_TONES = { open: "wait", approved: "good", declined: "bad", withdrawn: "plain" };
const projectField = (label, more) => ({ name: "project", label, required: true, maxlength: 100, autocapitalize: "off", autocomplete: "off", ...more });
const hoursField = (more) => ({ name: "hours", label: "Hours", ...HOURS_INPUT, ...more });

function askFor(title, about, request, ...fields) {
    actionDialog(title, {
        about,
        fields: [...fields, reasonField("Reason", true)],
        buttons: { "Send the request": (entered) => ({ action: "ask", ...request, ...entered }) },
    });
}
const ADMINISTRATORS_DECIDE = "The portal's administrators decide, and you are told their answer.";
const askForHours = (project) =>
    askFor(`Ask for more hours for ${project}`, ADMINISTRATORS_DECIDE, { kind: "hours", project }, hoursField({ required: true }), dateField("Needed until"));
const askForLaterEnd = (project, end) =>
    askFor(`Ask for a later end for ${project}`, `Its hours now end on ${dayName(end)}. ${ADMINISTRATORS_DECIDE}`, { kind: "extension", project }, dateField("New last day", { required: true }));
const askToJoin = () =>
    askFor("Ask to join a project", "Its managers decide, and see your e-mail address.", { kind: "join" }, projectField("Project", { hint: "Its exact name, as its manager gave it to you." }));
const askForProject = () =>
    askFor("Ask for a new project", `You would be its manager. ${ADMINISTRATORS_DECIDE}`, { kind: "project" }, projectField("Name", { hint: "Letters, digits, - and _, with no spaces." }), hoursField(), dateField("Needed until"));

function approve({ id, kind, summary, user, project, hours, ends_on }) {
    const hasHours = kind === "hours" || kind === "project";
    const asked = hours ? String(+(hours.credits / 3600).toFixed(4)) : "";
    actionDialog(`Approve: ${summary}`, {
        about: `Asked by ${user}.${kind === "join" ? "" : " You can grant something other than was asked."}`,
        fields: [
            kind === "project" && projectField("Name", { value: project }),
            hasHours && hoursField({ value: asked, required: Boolean(hours) }),
            kind !== "join" && dateField("Last day", { value: ends_on ?? "", required: Boolean(ends_on) }),
            reasonField("Your answer"),
        ],
        // What was left as asked is not sent, so that no rounding changes it.
        buttons: { Approve: ({ hours: granted, ...entered }) => ({ action: "approve", request: id, ...entered, ...(granted && granted !== asked && { hours: granted }) }) },
    });
}

const decline = ({ id, summary, user }) =>
    actionDialog(`Decline: ${summary}`, {
        about: `${user} is told your answer.`,
        fields: [reasonField("Your answer")],
        buttons: { Decline: (entered) => ({ action: "decline", request: id, ...entered }) },
    });

const withdraw = ({ id, summary }) =>
    actionDialog(`Withdraw: ${summary}`, { buttons: { Withdraw: () => ({ action: "withdraw", request: id }) } });

function requestRow(request) {
    const { summary, state: standing, granted, answer } = request;
    const act = (label, action) => button(label, () => action(request), { "aria-label": `${label}: ${summary}` });
    const decided = request.decided_at && `${capitalized(standing)} by ${request.decided_by}, ${timeName(request.decided_at)}.`;
    const about = html(
        "span",
        {},
        html("b", {}, capitalized(summary)),
        " ",
        tag(REQUEST_TONES[standing], standing),
        html("small", {}, `Asked by ${request.user}${request.may_decide && !request.is_verified ? " (address not verified)" : ""}, ${timeName(request.asked_at)}`),
        request.reason && html("q", {}, request.reason),
        decided && html("small", {}, sentences(decided, granted && granted !== summary && `Granted: ${granted}.`)),
        answer && html("q", {}, answer),
    );
    const buttons = part("buttons", request.may_decide && [act("Approve", approve), act("Decline", decline)], request.may_withdraw && act("Withdraw", withdraw));
    return html("li", { "data-key": request.id, "data-request": request.id }, part("line", about, buttons));
}

// It is there only while it has something to show.
function requestsPanel(name, title) {
    const [items, more] = [html("ul", {}), note()];
    const node = panel(name, title, null, html("div", { class: "hours-scroll", tabindex: 0, role: "group", "aria-label": title }, items), more);
    node.hidden = true;
    const refresh = (requests, moreCount = 0) => {
        showEach(items, requests, requestRow);
        more.textContent = moreCount ? `${counted(moreCount, "more request")} will follow as you decide these.` : "";
        if (!requests.length && node.contains(document.activeElement)) page.focus({ preventScroll: true });
        node.hidden = !requests.length;
    };
    return { node, refresh };
}

const askButtons = () => part("buttons", button("Ask to join a project", askToJoin), button("Ask for a new project", askForProject));
