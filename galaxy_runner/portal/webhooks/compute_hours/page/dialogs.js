// Forms that make one change. A dialog lies outside what is refreshed, so nothing typed is ever lost.
const HOURS_INPUT = { inputmode: "decimal", maxlength: 20, autocomplete: "off" };
const reasonField = (label, required = false) => ({ name: "reason", label, kind: "textarea", rows: 3, maxlength: 1000, required });
const dateField = (label, more) => ({ name: "ends_on", label, type: "date", min: new Date().toISOString().slice(0, 10), ...more });

function formField({ label, hint, kind = "input", options, ...attributes }) {
    const control = options
        ? html("select", { class: "custom-select", name: attributes.name }, optionsOf(options, attributes.value))
        : html(kind, { class: "form-control", ...attributes });
    const isOptional = !options && !attributes.required;
    return html("label", {}, html("span", {}, label, isOptional && " (optional)"), control, hint && html("small", {}, hint));
}

// `buttons` gives, for each label, what to do with the fields that are filled in. The first is the default.
function openDialog(title, { about, fields = [], buttons }) {
    const fault = part("fault");
    // A refresh may replace the button that opened it.
    const refocus = noteFocus(document.activeElement.closest("section") ?? page);
    let isBusy = false;
    const onsubmit = async (event) => {
        event.preventDefault();
        if (isBusy) return;
        const entered = [...new FormData(form)].map(([name, text]) => [name, text.trim()]).filter(([, text]) => text);
        form.ariaBusy = isBusy = true;
        fault.replaceChildren();
        try {
            const message = await buttons[event.submitter.textContent](Object.fromEntries(entered));
            dialog.close();
            tell("success", message);
            await refreshPage();
        } catch (error) {
            if (dialog.open) fault.replaceChildren(alertBox("danger", error.message));
            else tell("danger", error.message);
        }
        form.ariaBusy = isBusy = false;
    };
    const submits = Object.keys(buttons).map((label, n) =>
        html("button", { class: `btn btn-${n ? "secondary" : "primary"} btn-sm`, formnovalidate: n > 0 }, label),
    );
    const heading = html("h2", { id: "hours-dialog-title" }, title);
    const form = html("form", { onsubmit }, heading, about && html("p", {}, about), fields.filter(Boolean).map(formField), fault);
    form.append(part("buttons", submits, button("Cancel", () => dialog.close())));
    const dialog = html("dialog", { "aria-labelledby": heading.id, onclose: () => (dialog.remove(), refocus()) }, form);
    page.append(dialog);
    dialog.showModal();
}

// As `openDialog`, but each of `buttons` gives an action for the server.
function actionDialog(title, { buttons, ...content }) {
    const send = actionSender();
    const sending = Object.entries(buttons).map(([label, actionOf]) => [label, async (entered) => (await send(actionOf(entered))).message]);
    openDialog(title, { ...content, buttons: Object.fromEntries(sending) });
}

// With Gold as the bank, most actions are Gold's.
const isOffered = (action) => Boolean(state.offers?.includes(action));
