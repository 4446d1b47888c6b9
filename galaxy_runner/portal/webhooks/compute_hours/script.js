// Galaxy sends this file with every page, so it only fetches the rest, from page/, when the user asks for it.
// Galaxy runs it again whenever it shows that a job or a workflow was submitted.
if (!window.computeHours) {
    const root = document.querySelector("link[rel=index]").getAttribute("href");
    // A redirect to the login form keeps the link's hash.
    const isLinked = () => /^#compute-hours(\/|$)/.test(location.hash) && !location.pathname.startsWith(`${root}login`);
    const fetchPage = async () => {
        const response = await fetch(`${root}api/webhooks/compute_hours/data?view=script`);
        const { script } = await response.json();
        return new Function("ROOT", "isLinked", `"use strict";\n${script}\nreturn start();`)(root, isLinked);
    };
    let fetching;
    const open = async () => {
        const openPage = await (fetching ??= fetchPage()).catch(() => (fetching = null));
        if (openPage) openPage();
        else window.alert("Compute hours cannot be shown, as Galaxy does not answer. Try again in a moment.");
    };
    const openIfLinked = () => isLinked() && open();
    window.computeHours = open;
    window.addEventListener("compute-hours", open);
    window.addEventListener("popstate", openIfLinked);
    openIfLinked();
}
