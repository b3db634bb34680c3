package diff

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"unicode"
	"unicode/utf16"

	"github.com/rogpeppe/go-internal/diff"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// A Style says who reads the output.
type Style struct {
	// Terminal has the content escaped. Names and all else always are.
	Terminal bool
	Colour   bool
}

// The colours, as parameters of SGR.
const (
	plain, bold, red, green, yellow, cyan = "", "1", "31", "32", "1;33", "36"
)

type printer struct {
	*bufio.Writer
	Style
}

// line writes what is already safe. An error shows at the flush.
func (p printer) line(colour, format string, args ...any) {
	if p.Colour && colour != plain {
		format = "\x1b[" + colour + "m" + format + "\x1b[m"
	}
	fmt.Fprintf(p, format+"\n", args...)
}

// content writes one line of a hunk.
func (p printer) content(line string) {
	colour := plain
	switch line[0] {
	case '+':
		colour = green
	case '-':
		colour = red
	case '@':
		colour = cyan
	}
	if line = strings.TrimSuffix(line, "\n"); p.Terminal {
		cells := strings.Split(line, "\t")
		for i, cell := range cells {
			cells[i] = msg.Escape(cell)
		}
		line = strings.Join(cells, "\t")
	}
	p.line(colour, "%s", line)
}

// hunks compares two texts in O(n log n), whatever they hold.
func hunks(before, after []byte) []byte {
	patch := diff.Diff("a", before, "b", after)
	if start := bytes.Index(patch, []byte("\n@@ ")); start >= 0 {
		return patch[start+1:]
	}
	return nil
}

// quote spells a name as git does, in ASCII.
func quote(name string) string {
	var b strings.Builder
	for _, c := range []byte(name) {
		switch {
		case c == '"' || c == '\\':
			b.WriteString(`\` + string(rune(c)))
		case c < ' ' || c > '~':
			fmt.Fprintf(&b, `\%03o`, c)
		default:
			b.WriteByte(c)
		}
	}
	if b.Len() == len(name) && !strings.Contains(name, " ") {
		return name
	}
	return `"` + b.String() + `"`
}

// parts calls write for each part that is not empty, under a title for those that have not landed.
func (r *Report) parts(w io.Writer, style Style, write func(Changes, printer) error) error {
	p := printer{bufio.NewWriter(w), style}
	parts := []struct {
		Changes
		title string
	}{
		{r.Changes, ""},
		{r.Held, "Not landed: waiting for review. paddock sync lands these, and paddock undo drops them"},
		{r.Quarantined, "Not landed: in quarantine. paddock restore PATH lands one"},
	}
	wrote := false
	for _, part := range parts {
		if part.IsZero() {
			continue
		} else if wrote {
			p.line(plain, "")
		}
		if wrote = true; part.title != "" {
			p.line(yellow, "# %s", part.title)
		}
		if part.heading(p) && len(part.Files) > 0 {
			p.line(plain, "")
		}
		if err := write(part.Changes, p); err != nil {
			return err
		}
	}
	return p.Flush()
}

// Patch writes the report as git apply reads it. All but the files' own patches are lines that git skips.
func (r *Report) Patch(w io.Writer, style Style) error { return r.parts(w, style, Changes.patch) }

func (c Changes) patch(p printer) error {
	for _, f := range c.Files {
		before, after := f.load()
		switch {
		case f.Omitted != "":
			p.line(bold, "# %s: %s", msg.Escape(f.Path), msg.Escape(f.describe()))
		case f.Status == Modified && (f.OldMode == modeLink) != (f.NewMode == modeLink):
			// To git, a change of type is a deletion and an addition.
			p.file(f.Path, f.OldMode, "", before, nil)
			p.file(f.Path, "", f.NewMode, nil, after)
		case f.OldMode == f.NewMode && bytes.Equal(before, after): // it has changed back just now
		default:
			p.file(f.Path, f.OldMode, f.NewMode, before, after)
		}
		// A reader that has gone ends the work.
		if err := p.Flush(); err != nil {
			return err
		}
	}
	return nil
}

func (p printer) file(name, oldMode, newMode string, before, after []byte) {
	a, b := quote("a/"+name), quote("b/"+name)
	p.line(bold, "diff --git %s %s", a, b)
	switch {
	case oldMode == "":
		a = "/dev/null"
		p.line(bold, "new file mode %s", newMode)
	case newMode == "":
		b = "/dev/null"
		p.line(bold, "deleted file mode %s", oldMode)
	case oldMode != newMode:
		p.line(bold, "old mode %s", oldMode)
		p.line(bold, "new mode %s", newMode)
	}
	if patch := hunks(before, after); patch != nil {
		p.line(bold, "--- %s", a)
		p.line(bold, "+++ %s", b)
		for line := range strings.Lines(string(patch)) {
			p.content(line)
		}
	}
}

// heading writes what needs a close look and what has no patch, and reports whether there was any.
func (c Changes) heading(p printer) bool {
	var flagged, stay, directories, refs []string
	for _, f := range c.Files {
		if f.Reason != "" {
			flagged = append(flagged, fmt.Sprintf("%s (%s): %s", f.Path, f.Status, f.Reason))
		}
		if f.Stays != "" {
			stay = append(stay, f.Path+": "+f.Stays)
		}
	}
	for _, dir := range c.Directories {
		directories = append(directories, dir.Path+": "+dir.String())
	}
	for _, ref := range c.Refs {
		refs = append(refs, ref.describe())
	}
	p.list(yellow, "Look closely: these run on your machine or steer an agent", flagged)
	p.list(bold, "Dependency and build directories; name one after -- to see its files", directories)
	p.list(bold, "Branches, tags and stashes", refs)
	p.list(bold, "An undo leaves these", stay)
	return len(flagged)+len(directories)+len(refs)+len(stay) > 0
}

func (p printer) list(colour, title string, lines []string) {
	if len(lines) > 0 {
		p.line(colour, "# %s", title)
	}
	for _, line := range lines {
		p.line(plain, "#   %s", msg.Escape(line))
	}
}

// Stat writes a line for each file.
func (r *Report) Stat(w io.Writer, style Style) error {
	r.Count()
	return r.parts(w, style, Changes.stat)
}

func (c Changes) stat(p printer) error {
	const widest = 60
	var width, added, removed int
	for _, f := range c.Files {
		width, added, removed = max(width, min(len(msg.Escape(f.Path)), widest)), added+f.Added, removed+f.Removed
	}
	for _, f := range c.Files {
		p.line(plain, "%-*s  %s", width, msg.Escape(f.Path), msg.Escape(f.describe()))
	}
	if len(c.Files) > 0 {
		p.line(bold, "%s changed, +%d -%d", count(len(c.Files), "file"), added, removed)
	}
	return nil
}

// JSON writes the report with its counts. Whatever could steer a terminal is spelled as an escape.
func (r *Report) JSON(w io.Writer) error {
	r.Count()
	data, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	out := bufio.NewWriter(w)
	for _, c := range string(data) + "\n" {
		if c == '\n' || unicode.IsPrint(c) {
			_, _ = out.WriteRune(c) // an error shows at the flush
			continue
		}
		for _, unit := range utf16.AppendRune(nil, c) {
			fmt.Fprintf(out, `\u%04x`, unit)
		}
	}
	return out.Flush()
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}
