// The viewer's own jobs.
const TONES = { completed: "good", waiting: "wait", "on the cluster": "busy", "in progress": "busy", paused: "wait", restarting: "wait", cancelled: "plain" };
const statusTag = (status) => tag(TONES[status] ?? "bad", status);

function useLine(use, label) {
    const percent = use?.given && Math.min(100, (100 * use.used) / use.given);
    return use && html("div", { title: label }, use.text, use.given && part("gauge", html("div", { style: `width: ${percent}%` })));
}

function jobRow(job) {
    const used = [useLine(job.cpus, "CPUs kept busy, on average"), useLine(job.memory, "Memory, at its peak")].filter(Boolean);
    const figure = (name, amount, more) => cell(name, amount ? [amount.text, html("small", {}, more ?? exactly(amount))] : "–");
    return html(
        "tr",
        { "data-job": job.id ?? false, "data-key": job.created_at },
        cell("Job", job.id ? html("a", { href: `${ROOT}jobs/${job.id}/view` }, job.name) : job.name, html("small", {}, timeName(job.time))),
        cell("Project", job.project || "–"),
        figure("Held", job.held, job.is_held ? (job.may_be_stopped ? "held so far" : "held now") : "released"),
        job.most ? figure("Cost", job.most, "at most") : figure("Cost", job.cost),
        used.length ? cell("Used", part("gauges", used)) : fill(cell("Used", "–"), { class: "hours-unknown" }, []),
        cell("Status", statusTag(job.status), [job.note, job.saving?.advice].map((text) => text && html("small", {}, text))),
    );
}

function jobsPanel() {
    const body = html("tbody", {});
    const pageOf = (found) => ({ items: found.jobs, hasMore: found.has_older_jobs });
    const readPage = async (jobs) => pageOf(jobs.length ? await ask("jobs", { before: jobs.at(-1).created_at }) : state.overview);
    const list = growingList(body, "Show older jobs", readPage, jobRow);
    const [download, none] = [downloadButton("jobs.csv"), note("You have run no job that counts here yet.")];
    const some = part("listed", table(["Job", "Project", "Held", "Cost", "Used", "Status"], body), list.more, note(`On a job's form: ${state.overview.about_holds}`));
    const refresh = () => {
        none.hidden = state.overview.jobs.length > 0;
        download.hidden = some.hidden = !none.hidden;
        return list.refresh();
    };
    return { node: panel("jobs", "Your recent jobs", download, none, some), refresh };
}
