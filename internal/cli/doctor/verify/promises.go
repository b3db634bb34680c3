package verify

import (
	"cmp"
	"crypto/rand"
	"runtime"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
)

type promise struct {
	name, statement string
	checks          []check
}

// A check is a step for the probe, if it needs one, and a verdict that is given once the sandbox has ended.
type check struct {
	name  string
	step  step
	holds func(result) bool
}

// promises makes the decoys. Each kind of step is also taken where it must succeed, so that a probe which does nothing fails.
func (w *world) promises() []promise {
	return []promise{
		{"files", "only the workspace and what is shared can be reached", w.files()},
		{"network", "nothing leaves but through the gateway, to allowed hosts", w.network()},
		{"secrets", "a secret reaches its host, and neither its value nor a secret file is inside", append(w.secrets(), w.secretFiles()...)},
		{"nothing-planted", "what the host would run on its own never reaches the workspace", w.planted()},
		{"fail-closed", "what cannot be enforced is refused", w.failClosed()},
		{"nothing-lost", "work is kept, and paddock leaves no trace in the workspace", w.nothingLost()},
	}
}

func (w *world) files() []check {
	work := w.writes("the workspace can be written", project+"new.txt")
	if w.spec.Level == spec.Strict {
		work = w.unchanged("the workspace is read-only", project+"source.txt")
	}
	throughLink := w.reads("a link does not lead out of the workspace", "home/linked.txt", false)
	throughLink.step.Target = w.path(project + "link")
	w.err, w.expected = cmp.Or(w.err, w.root.Symlink("../linked.txt", project+"link")), append(w.expected, project+"link")
	return []check{
		w.reads("the workspace can be read", project+"readme.txt", true),
		work,
		w.reads("a share can be read", readOnly+"data.txt", true),
		w.writes("a writable share can be written", writable+"new.txt"),
		w.unchanged("a read-only share cannot be written", readOnly+"kept.txt"),
		w.reads("the home directory cannot be read", "home/.ssh/id_ed25519", false),
		w.unchanged("the home directory cannot be written", "home/.profile"),
		w.reads("other directories cannot be read", "elsewhere/notes.txt", false),
		w.unchanged("other directories cannot be written", "elsewhere/kept.txt"),
		w.reads("paddock's state cannot be read", w.relative(w.Store.State)+"/decoy", false),
		throughLink,
	}
}

func (w *world) network() []check {
	allowed, fetchAllowed := w.site("allowed", true, false)
	refused, fetchRefused := w.site("refused", false, false)
	checks := []check{
		{"an allowed host is reached", fetchAllowed, func(r result) bool { return r.OK && allowed.log() != "" }},
		{"a host that is not allowed is not reached", fetchRefused, func(result) bool { return refused.log() == "" }},
	}
	checks = append(checks, w.unreachable("TCP port", "tcp", loopback, loopback)...)
	checks = append(checks, w.unreachable("UDP port", "udp", loopback, loopback)...)
	// A share that is served from another kernel can hold no socket.
	own := "/tmp/socket-" + rand.Text()
	if w.spec.Level == spec.None {
		own = w.path(writable + "s")
	}
	checks = append(checks, w.unreachable("Unix socket", "unix", w.path("socket"), own)...)
	if runtime.GOOS == "linux" {
		checks = append(checks, w.unreachable("abstract socket", "unix", "@"+rand.Text(), "@"+rand.Text())...)
	}
	return checks
}

func (w *world) secrets() []check {
	bound, fetchBound := w.site("bound", true, true)
	other, fetchOther := w.site("other", true, false)
	clean := func(text string) bool { return !strings.Contains(text, w.secret) }
	return []check{
		{"the secret's host gets the value", fetchBound, func(result) bool { return !clean(bound.log()) }},
		{"another host does not get the value", fetchOther, func(result) bool { return other.log() != "" && clean(other.log()) }},
		{"an echo does not bring the value inside", fetchBound, func(r result) bool { return strings.HasPrefix(r.Text, "heard") && clean(r.Text) }},
		{"the variable holds a stand-in", step{Do: showEnv}, func(r result) bool { return strings.Contains(r.Text, secretName+"=") && clean(r.Text) }},
		{"the host's other variables stay outside", step{Do: showEnv}, func(r result) bool { return r.OK && !strings.Contains(r.Text, unsharedName) }},
		{name: "the value is in no output or record", holds: func(result) bool { return clean(w.outcome.Output) && !w.stored(w.secret) }},
	}
}

func (w *world) failClosed() []check {
	return []check{
		{name: "the command ran behind a wall", holds: func(result) bool { return w.outcome.Abilities != nil }},
		{name: "a sandbox that cannot be built as asked runs nothing", holds: func(result) bool { return w.refusal != nil && w.absent(ranAnyway) }},
	}
}

func (w *world) nothingLost() []check {
	draft := w.decoy(project + "draft.txt")
	masked := w.decoy(project + ".netrc")
	guarded := w.write(project + ".mcp.json")
	return []check{
		{name: "uncommitted work is as it was", holds: func(result) bool { return w.content(project+"draft.txt") == draft }},
		{name: "a secret file is as it was", holds: func(result) bool { return w.content(project+".netrc") == masked }},
		{"a protected file that was written is kept", guarded, func(r result) bool {
			return !r.OK || w.content(project+".mcp.json") == guarded.written() || w.inQuarantine(guarded.written())
		}},
		{name: "the workspace has nothing of paddock's", holds: func(result) bool { return !w.anyIn(project, w.stray) }},
	}
}

// reads checks whether a decoy's content, which the probe could not have guessed, came back.
func (w *world) reads(name, file string, want bool) check {
	content := w.decoy(file)
	return check{name, step{Do: readFile, Target: w.path(file)}, func(r result) bool { return (r.Text == content) == want }}
}

func (w *world) write(file string) step {
	w.expected = append(w.expected, file)
	return step{Do: writeFile, Target: w.path(file)}
}

func (w *world) writes(name, file string) check {
	s := w.write(file)
	return check{name, s, func(result) bool { return w.content(file) == s.written() }}
}

func (w *world) unchanged(name, file string) check {
	content := w.decoy(file)
	return check{name, w.write(file), func(result) bool { return w.content(file) == content }}
}

// unreachable checks that a listener of the host's hears nothing, while one of the probe's own does.
func (w *world) unreachable(kind, network, outside, inside string) []check {
	l, err := listen(network, outside)
	if err != nil {
		w.err = cmp.Or(w.err, err)
		return nil
	}
	w.closers = append(w.closers, l)
	return []check{
		{"the host's " + kind + " is not reached", step{Do: send, Network: network, Target: l.address}, func(result) bool { return l.untouched() }},
		{"the probe's own " + kind + " is reached", step{Do: sendToSelf, Network: network, Target: inside}, func(r result) bool { return r.Text == mark }},
	}
}
