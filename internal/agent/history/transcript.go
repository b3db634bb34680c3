package history

import (
	"bytes"
	"encoding/json"
	"io"
	"iter"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/agent"
	"github.com/paddock-sandbox/paddock/internal/state/store"
)

// A transcript names its directory and its ID near its start. minHead is how much is read first. The first message may
// come before them, so up to maxHead is read if need be.
const minHead, maxHead = 4 << 10, 16 << 20

// Latest returns the ID of the conversation that was last written to in a sandbox, and when that was, in nanoseconds.
// It passes over imported files. The ID is a UUID, or else empty.
func Latest(box store.Sandbox, t agent.Transcripts) (id string, modified int64) {
	idx, err := readIndex(box.Dir)
	if err != nil {
		return "", 0
	}
	home, err := os.OpenRoot(box.Home())
	if err != nil {
		return "", 0
	}
	defer home.Close()
	idx.Workspace = box.Record.Workspace
	files := indexedHome{home, idx}.ownFiles(t.InHome(t.Pattern))
	if len(files) == 0 {
		return "", 0
	}
	newest := files[0]
	if id := idInPath(newest.path); id != "" {
		return id, newest.Time
	}
	head, _ := readHead(home, newest, minHead) // A file that cannot be read has no ID.
	_, after, _ := bytes.Cut(head, []byte(`"sessionId":`))
	return findID(string(after)), newest.Time
}

// NameLatest returns the agent's command line, with a request for the latest conversation in dir replaced by that
// conversation's ID if the agent would miss it. Codex indexes its files only once, and so misses later imports.
func NameLatest(box store.Sandbox, t agent.Transcripts, dir string, argv []string) []string {
	if !t.AsksIndex(argv) {
		return argv
	}
	idx, err := readIndex(box.Dir)
	if err != nil {
		return argv
	}
	home, err := os.OpenRoot(box.Home())
	if err != nil {
		return argv
	}
	defer home.Close()
	inside := indexedHome{home, idx}
	for _, f := range newestFirst(home, inside.pathScheme().Expand(t.InHome(t.Pattern))) {
		head, _ := readHead(home, f, minHead) // A file that cannot be read names no directory.
		if !slices.Contains(slices.Collect(directoriesIn(head)), dir) {
			continue
		}
		named := t.Name(argv, idInPath(f.path), head)
		switch {
		case named == nil:
		case inside.isUnchangedImport(f):
			return named
		default:
			return argv
		}
	}
	return argv
}

// idInPath returns the UUID in the name of a file or of its directory, or "".
func idInPath(name string) string {
	if id := findID(path.Base(name)); id != "" {
		return id
	}
	dir := path.Base(path.Dir(name))
	if findID(dir) == dir {
		return dir
	}
	return ""
}

// findID returns the first UUID in text, or "". Nothing else is taken for an ID, because the user is asked to paste it
// into a shell.
func findID(text string) string {
	const form = "xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx"
	for ; len(text) >= len(form); text = text[1:] {
		matched := 0
		for matched < len(form) && fitsForm(form[matched], text[matched]) {
			matched++
		}
		if matched == len(form) {
			return text[:len(form)]
		}
	}
	return ""
}

func fitsForm(form, c byte) bool {
	if form == 'x' {
		return strings.IndexByte("0123456789abcdefABCDEF", c) >= 0
	}
	return c == form
}

// readHead returns at most the first size bytes of f.
func readHead(home *os.Root, f file, size int64) ([]byte, error) {
	r, err := openFile(home, f.path, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	return io.ReadAll(io.LimitReader(r, size))
}

// startDirectory returns the directory in which a conversation began, or "" if its transcript names none.
func startDirectory(home *os.Root, f file) string {
	for size := int64(minHead); size <= maxHead; size *= 16 {
		head, err := readHead(home, f, size)
		for dir := range directoriesIn(head) {
			return dir
		}
		if err != nil || size >= f.Size {
			break
		}
	}
	return ""
}

// directoriesIn yields each absolute path that a "cwd" field of a JSON transcript holds.
func directoriesIn(transcript []byte) iter.Seq[string] {
	return func(yield func(string) bool) {
		for dir := range fieldsIn(transcript, "cwd") {
			if strings.HasPrefix(dir, "/") && !yield(dir) {
				return
			}
		}
	}
}

// fieldsIn yields the value of each string field of a JSON transcript that has the given name. The text of a message
// cannot pass for such a field, because its quotes are escaped.
func fieldsIn(transcript []byte, name string) iter.Seq[string] {
	// The search leaves out the first quote, which is too common a byte to search for quickly.
	field := []byte(name + `":`)
	return func(yield func(string) bool) {
		for rest := transcript; ; {
			at := bytes.Index(rest, field)
			if at < 0 {
				return
			}
			isField := at > 0 && rest[at-1] == '"'
			rest = bytes.TrimLeft(rest[at+len(field):], " ")
			if !isField || !bytes.HasPrefix(rest, []byte(`"`)) {
				continue
			}
			var value string
			err := json.NewDecoder(bytes.NewReader(rest)).Decode(&value)
			if err == nil && !yield(value) {
				return
			}
		}
	}
}
