// The chart of a project: hours used since the period began, continued at the recent pace until they run out.
const DAY_MS = 86400000;

function drawChart(project, width) {
    const box = { left: 52, right: width - 12, top: 26, bottom: 216 };
    const days = project.daily_credits.length;
    const end = !project.is_spent && project.run_out?.in_days <= 4 * days ? project.run_out : null;
    const ahead = end ? end.in_days : project.is_spent || project.is_disabled ? 0 : days / 3;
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
    // A day's total is drawn at its end.
    const date = (day) => Date.parse(project.first_day) + Math.max(Math.ceil(day) - 1, 0) * DAY_MS;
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
        end && label(`${endVerb(project)} ${dayName(end.on)}`, box.right, 12, "end", "end"),
    );
}
