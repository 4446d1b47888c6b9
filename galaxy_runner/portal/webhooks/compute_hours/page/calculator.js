// What a job would hold and cost, and whether it would start.
function calculator(name) {
    const result = html("div", { class: "hours-price", role: "status" });
    const [toolPlace, latest] = [part("tool"), latestOnly()];
    const figure = (kind, label, amount) => part(kind, html("small", {}, label), html(kind === "most" ? "b" : "strong", {}, amount.text));
    const answer = (quote) =>
        part(
            "quote",
            part("figures", quote.price && [figure("hold", "Held at first", quote.price), quote.most && figure("most", "Costs at most", quote.most)]),
            note(sentences(quote.job && `${quote.job}.`, quote.job && quote.caveat, quote.hold?.why)),
            alertBox({ submit: "success", wait: "warning" }[quote.decision] || "danger", quote.message || `${name} can pay for ${quote.hold?.may_be_stopped ? "its hold" : "this"} now.`),
            note(quote.hold && `${quote.hold.advice} You pay only for the time that it takes.`),
        );
    const price = async () => {
        const quote = await latest(ask("price", { ...state.entered, project: name }).catch(({ message }) => ({ message })));
        if (quote) show(result, quote, answer);
    };
    const priceSoon = afterPause(price);
    const enter = (field, value) => {
        state.entered[field] = value;
        // Neither the last price, nor one that is on its way, is this job's.
        latest(Promise.resolve());
        show(result, "Working out the price…", note);
        priceSoon();
    };
    const field = ([field, label]) => {
        const oninput = (event) => enter(field, event.target.value);
        return html("label", {}, label, html("input", { class: "form-control", name: field, value: state.entered[field] ?? "", ...HOURS_INPUT, placeholder: "default", oninput }));
    };
    const fields = { cpus: "CPUs", memory: "Memory (GB)", ...(state.overview.has_gpus && { gpus: "GPUs" }), hours: "Time (hours)" };
    const refresh = () => {
        // A tool's destination gives whatever is left blank.
        const tools = new Map([["", "Any tool"], ...state.overview.jobs.filter((job) => job.tool && job.project).map((job) => [job.tool, job.name])]);
        if (!tools.has(state.entered.tool)) state.entered.tool = "";
        show(toolPlace, tools.size > 1 && [...tools], (options) => chooser("Tool", options, state.entered.tool, (tool) => enter("tool", tool)));
        return price();
    };
    show(result, "Working out the price…", note);
    return { node: panel("calculator", "Price a job", toolPlace, part("fields", Object.entries(fields).map(field)), result), refresh };
}
