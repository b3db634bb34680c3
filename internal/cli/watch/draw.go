package watch

import (
	"cmp"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/paddock-sandbox/paddock/internal/sandbox/supervisor"
)

const (
	// maxName is the most that a sandbox's name takes of a table.
	maxName = 24
	// frame is the rows that are always there: the title and the footer.
	frame = 2
)

// draw returns the whole screen, and the ID of the question that is on it in full, or 0.
func (b *board) draw(columns, rows int, now time.Time) (screen []line, visible uint64) {
	inner := columns - 2
	var card []line
	if len(b.questions) > 0 {
		if card = b.card(inner, now); card != nil && len(card) <= rows-frame {
			visible = b.questions[0].ID
		} else {
			card = []line{urgent.of("A connection waits."), urgent.of("Enlarge the window.")}
		}
	}
	screen = []line{b.title(inner, now)}
	// The table's share does not depend on the card, unless it must, so that a question moves nothing.
	if room := rows - frame - len(card); room >= 5 {
		screen = append(append(screen, nil), b.table(inner, min(room-3, max(2, (rows-frame)*2/5)), now)...)
		screen = append(screen, nil)
		screen = append(screen, b.traffic(inner, room+1-len(screen), now)...)
	}
	screen = append(screen, make([]line, max(0, rows-1-len(card)-len(screen)))...)
	screen = append(append(screen, card...), b.footer(inner, now))
	screen = screen[max(0, len(screen)-rows):]
	for i, l := range screen {
		screen[i] = join(gap(1), l.clip(inner))
	}
	return screen, visible
}

func (b *board) title(columns int, now time.Time) line {
	var up int
	var memory int64
	for _, r := range b.rows {
		if r.active() {
			up, memory = up+1, memory+r.status.Memory
		}
	}
	summary := fmt.Sprintf("  %d of %d up", up, len(b.rows))
	if memory > 0 {
		summary += " · " + size(memory)
	}
	return spread(join(headline.of("paddock watch"), faint.of(summary)), faint.of(" "+now.Format(time.TimeOnly)), columns, plain, " ")
}

func (b *board) footer(columns int, now time.Time) (l line) {
	if now.Sub(b.noticeAt) < noticeTime {
		return b.notice
	}
	help := [][2]string{{"q", "quit"}, {"↑↓", "one sandbox"}, {"r", "only refusals"}}
	if b.chosen != nil || b.onlyRefused {
		help = append(help, [2]string{"esc", "all"})
	}
	if len(b.questions) > 1 {
		help = append(help, [2]string{"tab", "next question"})
	}
	for _, h := range help {
		if next := join(l, bold.of(h[0]), faint.of(" "+h[1]), gap(3)); next.width()-3 <= columns {
			l = next
		}
	}
	return l[:max(0, len(l)-1)]
}

// table lists the sandboxes in at most so many rows, and scrolls to the chosen one.
func (b *board) table(columns, most int, now time.Time) (lines []line) {
	rows := b.sorted()
	if len(rows) == 0 {
		return []line{faint.of("No sandboxes yet. One that you start, as with paddock up, appears here.")}
	}
	shown := rows
	if len(rows) >= most {
		room := max(1, most-2)
		shown = rows[max(0, slices.Index(rows, b.chosen)+1-room):][:room]
	}
	var heading []line
	for _, title := range []string{"  SANDBOX", "STATE", "MEMORY", "PORTS", "LAST MINUTE", "RUNNING", "WORKSPACE"} {
		heading = append(heading, faint.of(title))
	}
	grid := [][]line{heading}
	for _, r := range shown {
		grid = append(grid, b.cellsOf(r, now))
	}
	lines = slices.Repeat([]line{nil}, len(grid))
	// A column that finds no room is left out, with those after it.
	for column, limit := range []int{maxName + 2, 24, 8, max(11, columns/6), beats, max(14, columns/6), columns} {
		used, wide := lines[0].width(), 0
		for _, cells := range grid {
			wide = max(wide, min(limit, cells[column].width()))
		}
		if wide = min(wide, columns-used); wide < heading[column].width() {
			break
		}
		for i, cells := range grid {
			lines[i] = join(lines[i], cells[column].fit(wide), gap(min(2, columns-used-wide)))
		}
	}
	if hidden := len(rows) - len(shown); hidden > 0 && len(lines) < most {
		lines = append(lines, faint.of(fmt.Sprintf("  and %d more", hidden)))
	}
	return lines
}

func (b *board) cellsOf(r *row, now time.Time) []line {
	s := r.status
	mark, state, name := "●", green, bold
	switch {
	case s.State == supervisor.Stopped:
		mark, state, name = "○", faint, plain
	case s.Reason != "":
		state = red
	case s.State != supervisor.Running:
		state = yellow
	}
	if r == b.chosen {
		name = inverse
	}
	var memory, pulse line
	if s.Memory > 0 {
		memory = plain.of(fmt.Sprintf("%7s", size(s.Memory)))
	}
	if r.active() || r.pulse.beating(now) {
		pulse = r.pulse.draw(now)
	}
	var titles []string
	for _, session := range s.Sessions {
		titles = append(titles, session.Title)
	}
	workspace := s.Workspace
	if rest, ok := strings.CutPrefix(workspace, b.home+"/"); ok {
		workspace = "~/" + rest
	}
	return []line{
		join(state.of(mark+" "), name.of(r.id.String())), state.of(cmp.Or(s.Label(), "…")), memory, cyan.of(portsOf(s)),
		pulse, plain.of(strings.Join(titles, ", ")), faint.of(workspace),
	}
}

// portsOf lists the host's ports, each with the sandbox's if that is another.
func portsOf(s supervisor.Status) string {
	var ports []string
	for _, f := range s.Forwards {
		if f.Host == f.Guest {
			ports = append(ports, fmt.Sprint(f.Host))
		} else {
			ports = append(ports, fmt.Sprint(f.Host, "→", f.Guest))
		}
	}
	return strings.Join(ports, " ")
}

// traffic returns at most so many rows, with their heading.
func (b *board) traffic(columns, most int, now time.Time) []line {
	title := "traffic"
	if b.onlyRefused {
		title = "refusals"
	}
	if b.chosen != nil {
		title += " of " + b.chosen.id.String()
	}
	lines := []line{spread(join(faint.of("── "), bold.of(title+" ")), nil, columns, faint, "─")}
	nameWidth := 0
	for _, r := range b.rows {
		if len(r.entries) > 0 {
			nameWidth = max(nameWidth, min(maxName, columns/5, len(r.id.String())))
		}
	}
	for _, n := range b.latest(most - 1) {
		lines = append(lines, n.draw(nameWidth, columns, now))
	}
	if len(lines) == 1 && most > 1 {
		lines = append(lines, faint.of("Nothing yet."))
	}
	return lines
}

// card asks the first question. The sandbox's name and the target are wrapped, never clipped: a host's
// owner is named at its end. It returns nil if the window is too narrow for that.
func (b *board) card(columns int, now time.Time) []line {
	const narrowest = 24
	q, inner := b.questions[0], columns-6
	if inner < narrowest {
		return nil
	}
	who := q.sandbox.String() + " wants to connect to"
	if q.Waiting > 1 {
		who = fmt.Sprintf("%s has %d connections waiting for", q.sandbox, q.Waiting)
	}
	body := slices.Concat(wrap(plain, who, inner), wrap(urgent, q.Target(), inner), wrap(red, caution(q.Host), inner), []line{nil, nil})
	for _, c := range choices() {
		option := faint.of(" " + c.key + "  " + c.label)
		if b.armed(now) {
			option = join(style{"1", c.style().colour}.of("["+c.key+"]"), plain.of(" "+c.label))
		}
		if last := &body[len(body)-1]; *last == nil {
			*last = option
		} else if both := join(*last, gap(3), option); both.width() <= inner {
			*last = both
		} else {
			body = append(body, option)
		}
	}

	title := " no rule covers this "
	if len(b.questions) > 1 {
		title += fmt.Sprintf("· %d more ", len(b.questions)-1)
	}
	left := max(0, q.Deadline.Sub(now))
	lines := []line{spread(join(yellow.of("╭─"), bold.of(title)), yellow.of(fmt.Sprintf(" refused in %.0f s ─╮", math.Ceil(left.Seconds()))), columns, yellow, "─")}
	for _, l := range body {
		lines = append(lines, join(yellow.of("│  "), l.fit(inner), yellow.of("  │")))
	}
	fuse := min(columns-2, int(time.Duration(columns-2)*left/supervisor.HoldTime))
	return append(lines, spread(yellow.of("╰"+strings.Repeat("━", fuse)), yellow.of("╯"), columns, yellow, "─"))
}

// wrap breaks a text in ASCII into lines.
func wrap(s style, words string, columns int) (lines []line) {
	for part := range slices.Chunk([]byte(words), columns) {
		lines = append(lines, s.of(string(part)))
	}
	return lines
}

// caution says what is easy to miss about a host.
func caution(host string) string {
	address, err := netip.ParseAddr(host)
	switch {
	case err == nil && (address.IsPrivate() || !address.IsGlobalUnicast()):
		return "This address is on your own network or machine."
	case strings.Contains("."+host, ".xn--"):
		return "This name has letters outside ASCII, and may imitate another."
	}
	return ""
}
