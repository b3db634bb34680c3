package git

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol/layout"
	"github.com/paddock-sandbox/paddock/internal/lab"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
)

// A rig is a workspace and its copy, with a Mirror between them and a small gate for the ordinary files.
// Commands inside run under bubblewrap, with the mounts that a sandbox would have.
type rig struct {
	*testing.T
	*Mirror
	home   string
	pass   Pass
	mounts []layout.Mount
	notes  []string
	// segments are the checkpoints so far, and marked says that the last one is still open.
	segments []string
	marked   bool
	// carried has each ordinary file as the gate last carried it.
	carried map[string]string
}

const (
	rigConfig = "[user]\nname = a\nemail = a@example.com\n[init]\ndefaultBranch = main\ntemplateDir =\n" +
		"[protocol \"file\"]\nallow = always\n[gc]\nauto = 0\n[maintenance]\nauto = false\n[core]\neditor = true\nfsync = none\n"
	// rigShell has `save FILE [TEXT]`, which commits a file.
	rigShell = `save() { mkdir -p "$(dirname "$1")"; echo "${2:-$1}" >"$1"; git add -- "$1"; git commit -qm "${2:-$1}"; }` + "\n"
	oneFile  = "git init -q; save a; "
	// largeStore makes a store too large to be copied.
	largeStore = "head -c 1100000 /dev/urandom | git -c core.compression=0 hash-object -w --stdin >/dev/null; "
	newGitDir  = "/opt/paddock-ci/git/bin"
)

// newRig runs a script in ~/w, which is then the workspace, and starts a sandbox.
func newRig(t *testing.T, script string, change ...func(*Options)) *rig {
	t.Helper()
	t.Parallel()
	if exec.Command("bwrap", "--dev-bind", "/", "/", "true").Run() != nil {
		lab.Skip(t, "bubblewrap does not work here")
	}
	home, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	r := &rig{T: t, home: home, pass: Pass{Land: true, Boundary: true}, carried: map[string]string{}}
	opts := Options{
		Host: host.Host{Home: home, RealHome: home, Environ: []string{"HOME=" + home, "PATH=" + os.Getenv("PATH"), "GIT_CONFIG_NOSYSTEM=1"}},
		Root: home + "/w", Copy: home + "/copy", StateDir: home + "/state", SharedDir: home + "/shared", LendDir: home + "/lent",
		Segment: r.segment, SameOnBothSides: r.twin, Notify: func(line string) { r.notes = append(r.notes, line) },
	}
	for _, change := range change {
		change(&opts)
	}
	r.check(os.WriteFile(home+"/.gitconfig", []byte(rigConfig), 0o600))
	for _, dir := range []string{opts.Root, opts.Copy, opts.LendDir} {
		r.check(os.Mkdir(dir, 0o700))
	}
	r.Mirror = &Mirror{opts: opts}
	r.user(script)
	r.restart()
	return r
}

// withNewGit uses a git that knows reftable.
func withNewGit(t *testing.T) func(*Options) {
	if fileStamp(newGitDir+"/git") == "" {
		lab.Skip(t, "needs the git that .ci/install puts in "+newGitDir)
	}
	return func(o *Options) { o.Host.Environ[1] = "PATH=" + newGitDir + ":" + os.Getenv("PATH") }
}

func (r *rig) check(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// restart is what a new process does before it starts a sandbox.
func (r *rig) restart() {
	r.Helper()
	var err error
	r.Mirror, err = OpenMirror(r.opts)
	r.check(err)
	pass := r.pass
	pass.Idle = true
	r.syncWith(pass)
	r.mounts = r.Lend()
}

func (r *rig) segment() (string, error) {
	if !r.marked {
		r.segments, r.marked = append(r.segments, r.home+"/segment"+strconv.Itoa(len(r.segments))), true
	}
	return r.segments[len(r.segments)-1], nil
}

func (r *rig) twin(name string, user, twin *unix.Stat_t) bool {
	a, errA := os.ReadFile(r.opts.Root + "/" + name)
	b, errB := os.ReadFile(r.opts.Copy + "/" + name)
	return pickError(errA, errB, unix.Lstat(r.opts.Root+"/"+name, user), unix.Lstat(r.opts.Copy+"/"+name, twin)) == nil && slices.Equal(a, b)
}

func (r *rig) shell(script string, wrapper ...string) string {
	r.Helper()
	argv := append(wrapper, "sh", "-ec", rigShell+script)
	cmd := exec.CommandContext(r.Context(), argv[0], argv[1:]...)
	cmd.Dir, cmd.Env = r.opts.Root, r.opts.Host.Environ
	out, err := cmd.CombinedOutput()
	if err != nil {
		r.Fatalf("%s\n%v: %s\nnotes: %q", script, err, out, r.notes)
	}
	return strings.TrimSpace(string(out))
}

// user and sandbox run a script on one side, and carry nothing.
func (r *rig) user(script string) string {
	r.Helper()
	return r.shell(script)
}

func (r *rig) sandbox(script string) string {
	r.Helper()
	args := []string{"bwrap", "--dev-bind", "/", "/", "--tmpfs", r.opts.LendDir}
	// What the user has in ~/away is out of sight.
	if fileStamp(r.home+"/away") != "" {
		args = append(args, "--tmpfs", r.home+"/away")
	}
	args = append(args, "--bind", r.opts.Copy, r.opts.Root)
	for realPath, copied := range r.opts.Outside {
		args = append(args, "--bind", copied, realPath)
	}
	for _, m := range r.mounts {
		if m.Kind == layout.File {
			r.check(os.WriteFile(r.home+"/cover", m.Data, 0o600))
			m.Source = r.home + "/cover"
		}
		args = append(args, "--ro-bind-try", m.Source, m.Target)
	}
	return r.shell(script, append(args, "--chdir", r.opts.Root)...)
}

// in and out run a script in the sandbox or on the host, and then carry what it changed.
func (r *rig) in(script string) {
	r.Helper()
	r.sandbox(script)
	r.sync()
}

func (r *rig) out(script string) {
	r.Helper()
	r.user(script)
	r.sync()
}

func (r *rig) sync() Result {
	r.Helper()
	return r.syncWith(r.pass)
}

func (r *rig) syncWith(pass Pass) Result {
	r.Helper()
	ours, theirs := r.files(r.opts.Root), r.files(r.opts.Copy)
	for _, name := range sortedKeys(ours, theirs, r.carried) {
		switch base := r.carried[name]; {
		case ours[name] == theirs[name]:
			r.carried[name] = ours[name]
		case ours[name] != base:
			r.put(r.opts.Copy, name, ours[name])
		case pass.Land && !slices.Contains(pass.Quarantined, name):
			r.put(r.opts.Root, name, theirs[name])
		}
	}
	result, err := r.Sync(r.Context(), pass)
	r.check(err)
	return result
}

func (r *rig) files(top string) map[string]string {
	files := map[string]string{}
	r.check(filepath.WalkDir(top, func(realPath string, entry fs.DirEntry, err error) error {
		name := relativeTo(top, realPath)
		if err == nil && (entry.Name() == ".git" || r.Owns(name)) {
			r.AddGitEntry(name)
			if entry.IsDir() {
				return fs.SkipDir
			}
		} else if err == nil && entry.Type().IsRegular() {
			data, err := os.ReadFile(realPath)
			files[name] = plainFile + string(data)
			return err
		}
		return err
	}))
	return files
}

func (r *rig) put(top, name, value string) {
	r.carried[name] = value
	if value == "" {
		r.check(os.Remove(top + "/" + name))
		for dir := filepath.Dir(name); dir != "."; dir = filepath.Dir(dir) {
			os.Remove(top + "/" + dir) // Only an empty one goes.
		}
		return
	}
	r.check(os.MkdirAll(filepath.Dir(top+"/"+name), 0o700))
	r.check(os.WriteFile(top+"/"+name, []byte(value[1:]), 0o600))
}

func (r *rig) wantUser(script, want string) {
	r.Helper()
	if got := r.user(script); got != want {
		r.Errorf("on the host, %s\ngot  %q\nwant %q\nnotes: %q", script, got, want, r.notes)
	}
}

func (r *rig) wantSandbox(script, want string) {
	r.Helper()
	if got := r.sandbox(script); got != want {
		r.Errorf("inside, %s\ngot  %q\nwant %q\nnotes: %q", script, got, want, r.notes)
	}
}

func (r *rig) wantBoth(script, want string) {
	r.Helper()
	r.wantUser(script, want)
	r.wantSandbox(script, want)
}

// wantNote takes the notes so far, of which one must hold a text.
func (r *rig) wantNote(text string) {
	r.Helper()
	if !strings.Contains(strings.Join(r.notes, "\n"), text) {
		r.Errorf("no note says %q: %q", text, r.notes)
	}
	r.notes = nil
}

// gitState prints what git knows of a repository, after it has checked it.
const gitState = "git fsck --no-dangling --no-progress 2>&1 | grep -v '^notice' || :; git for-each-ref; git symbolic-ref -q HEAD || git rev-parse HEAD; " +
	"git ls-files -s; git stash list; git --no-optional-locks status --porcelain; "

// wantInStep checks that git is sound and sees the same on both sides, in the workspace or in some directories, with no note.
func (r *rig) wantInStep(dirs ...string) {
	r.Helper()
	script := ""
	for _, dir := range dirs {
		script += "cd " + r.opts.Root + "/" + dir + "; " + gitState
	}
	if len(dirs) == 0 {
		script = gitState
	}
	ours := r.user(script)
	for _, word := range []string{"error", "missing", "broken", "fatal"} {
		if strings.Contains(ours, word) {
			r.Errorf("the user's repository is damaged:\n%s", ours)
		}
	}
	r.wantSandbox(script, ours)
	if len(r.notes) > 0 {
		r.Errorf("notes: %q", r.notes)
	}
}

func (r *rig) history(segments ...string) *History {
	r.Helper()
	h, err := ReadHistory(r.opts.Host, r.opts.Root, segments)
	r.check(err)
	return h
}

// undo takes back some segments, in a new one.
func (r *rig) undo(segments ...string) []Skipped {
	r.Helper()
	h := r.history(segments...)
	r.marked = false
	segment, _ := r.segment()
	r.marked = false
	left, err := h.Undo(r.Context(), segment)
	r.check(err)
	r.sync()
	return left
}
