// Dates and counts in words. Amounts come worded from the server, so that they agree with refusals.
const dayName = (date, year = "numeric") =>
    new Date(date).toLocaleDateString("en-GB", { day: "numeric", month: "short", year: year || undefined, timeZone: "UTC" });
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const exactly = ({ credits }) => credits !== 0 && counted(credits, "credit");
const yearOf = (time) => (new Date(time).getFullYear() === new Date().getFullYear() ? undefined : "numeric");
const timeName = (time) => new Date(time).toLocaleString("en-GB", { day: "numeric", month: "short", year: yearOf(time), hour: "2-digit", minute: "2-digit" });
const sentences = (...parts) => parts.flat().filter(Boolean).join(" ");
const capitalized = (text) => text[0].toUpperCase() + text.slice(1);
const capInWords = (cap) => `${cap.most.text} ${cap.every ? `a ${cap.every}` : "in all"}`;

function ageInWords(ms) {
    const seconds = Math.max(Math.floor(ms / 1000), 0);
    if (seconds < 10) return "just now";
    if (seconds < 60) return `${seconds - (seconds % 10)} seconds ago`;
    return `${seconds < 7200 ? counted(Math.floor(seconds / 60), "minute") : counted(Math.floor(seconds / 3600), "hour")} ago`;
}
