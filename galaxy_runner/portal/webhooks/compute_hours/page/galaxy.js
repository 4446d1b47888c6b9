// Calls to Galaxy: the page's data, its actions and files, and the user's preferences.
const DATA = "webhooks/compute_hours/data";
const PATIENCE_MS = 60000;
const NO_ANSWER = "Galaxy cannot be reached just now.";

// An error's `isUnanswered` means that the call may have worked all the same.
async function api(path, options) {
    const unanswered = (text) => Object.assign(new Error(text), { isUnanswered: true });
    const signal = AbortSignal.timeout(PATIENCE_MS);
    const response = await fetch(`${ROOT}api/${path}`, { cache: "no-store", signal, ...options }).catch(() => null);
    // A proxy answers for a Galaxy that is down, and not in JSON.
    const answer = await response?.json().catch(() => null);
    if (response?.ok && answer) return answer;
    if (!response || response.ok || response.status >= 500) throw unanswered(answer?.err_msg || NO_ANSWER);
    throw new Error(answer?.err_msg || `Galaxy answered with status ${response.status}.`);
}
const ask = (view, more) => api(`${DATA}?${new URLSearchParams({ view, days: state.days, ...more })}`);

// For one change. It keeps its ticket until it has an answer, so trying again cannot make the change twice.
function actionSender() {
    let ticket;
    return async (action) => {
        ticket ??= (await ask("ticket")).ticket;
        const bytes = new TextEncoder().encode(JSON.stringify(action));
        const headers = { "X-Bursar-Ticket": ticket, "X-Bursar-Action": btoa(String.fromCharCode(...bytes)) };
        try {
            return await api(DATA, { headers });
        } catch (error) {
            if (error.isUnanswered) error.message += " Try again: it will not be done twice.";
            else ticket = null;
            throw error;
        }
    };
}

// Galaxy's PUT replaces all preferences and addresses, so the others are sent back as they are.
async function putPreferences(changed) {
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
}

// One at a time, since an arrow key changes a list at each press, and the last choice must win.
let lastSave = Promise.resolve();
async function savePreferences(readChanged) {
    const save = (lastSave = lastSave.catch(() => null).then(readChanged).then(putPreferences));
    await save.finally(() => save === lastSave && refreshPage());
}

function downloadButton(view, more) {
    const download = async () => {
        const file = await ask(view, more);
        // The mark makes Excel read UTF-8.
        const href = URL.createObjectURL(new Blob(["\ufeff", file.csv], { type: "text/csv" }));
        html("a", { href, download: file.file_name }).click();
        setTimeout(() => URL.revokeObjectURL(href), 60000);
        if (file.message) tell("warning", file.message);
    };
    return button("Download CSV", download);
}
