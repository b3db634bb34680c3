package workspace

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/regular"
	"github.com/paddock-sandbox/paddock/internal/spec"
	"github.com/paddock-sandbox/paddock/internal/workspace/quarantine"
)

// baselineFile, in the state directory, exists from the start of a run until the last one has been swept.
const baselineFile = "baseline"

// A baseline is what the workspace held before any sandbox that is still unswept could write to it.
type baseline struct {
	since  time.Time
	guards spec.Guards
	// cut is set if the scan reached its limit, so that an old file may be missing here.
	cut bool
	// known holds the protected paths, repos the git directories, dirs what was scanned,
	// absent the paths that were looked for in vain, and masked those that were to be masked.
	known, repos, dirs, absent, masked set
}

type set map[string]bool

// holds reports whether the set has path or a directory above it.
func (s set) holds(path string) bool {
	for ; len(path) > 1; path = filepath.Dir(path) {
		if s[path] {
			return true
		}
	}
	return false
}

func newBaseline() baseline {
	return baseline{known: set{}, repos: set{}, dirs: set{}, absent: set{}, masked: set{}}
}

func (b *baseline) sets() map[string]set {
	return map[string]set{"known": b.known, "repo": b.repos, "dir": b.dirs, "absent": b.absent, "masked": b.masked}
}

func (b *baseline) rules() map[string]*[]string {
	return map[string]*[]string{"protect": &b.guards.Protect, "mask": &b.guards.Mask, "expose": &b.guards.Expose}
}

// save writes fields that end in NUL, since a path need not be text. The time goes last, and shows that the file is whole.
func (b *baseline) save(stateDir string) error {
	var out strings.Builder
	add := func(key, value string) { out.WriteString(key + " " + value + "\x00") }
	for key, paths := range b.sets() {
		for path := range paths {
			add(key, path)
		}
	}
	for key, rules := range b.rules() {
		for _, r := range *rules {
			add(key, r)
		}
	}
	add("git", string(b.guards.Git))
	add("cut", strconv.FormatBool(b.cut))
	add("since", strconv.FormatInt(b.since.UnixNano(), 10))
	return regular.Cache(filepath.Join(stateDir, baselineFile), out.String())
}

// loadBaseline reports whether there is a whole one.
func loadBaseline(stateDir string) (b baseline, ok bool, err error) {
	data, err := os.ReadFile(filepath.Join(stateDir, baselineFile))
	if errors.Is(err, fs.ErrNotExist) {
		return b, false, nil
	}
	b = newBaseline()
	sets, rules := b.sets(), b.rules()
	for field := range strings.SplitSeq(string(data), "\x00") {
		switch key, value, _ := strings.Cut(field, " "); {
		case sets[key] != nil:
			sets[key][value] = true
		case rules[key] != nil:
			*rules[key] = append(*rules[key], value)
		case key == "git":
			b.guards.Git = spec.GitMode(value)
		case key == "cut":
			b.cut = value == "true"
		case key == "since":
			nanos, err := strconv.ParseInt(value, 10, 64)
			b.since, ok = time.Unix(0, nanos), err == nil && data[len(data)-1] == 0
		}
	}
	return b, ok, err
}

func flock(f *os.File, how int) error {
	for {
		if err := unix.Flock(int(f.Fd()), how); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

// inTurn calls f while no other process works on this sandbox's baseline or quarantine.
func inTurn(stateDir string, f func() error) error {
	dir, err := os.Open(stateDir)
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := flock(dir, unix.LOCK_EX); err != nil {
		return err
	}
	// A child that is being started has a copy of the descriptor, so closing it is not enough.
	return errors.Join(f(), flock(dir, unix.LOCK_UN))
}

// Restore puts an item back for good: a sandbox that is running covers it, and no sweep takes it again.
func Restore(stateDir string, item quarantine.Item) error {
	return inTurn(stateDir, func() error {
		if err := quarantine.In(stateDir).Restore(item); err != nil {
			return err
		}
		b, ok, err := loadBaseline(stateDir)
		if !ok {
			return err
		}
		b.known[item.Path] = true
		return b.save(stateDir)
	})
}
