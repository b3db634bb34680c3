package lab

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
)

// An Ability is something that a test relies on, and that not every wall has. Each is a column of the table in docs/reference/walls.md.
type Ability string

// The abilities.
const (
	// HostPrograms: the system inside is the host's. Without it a test can count on a shell, coreutils, util-linux,
	// procps, curl, git, less, openssl, python3, socat and ssh.
	HostPrograms Ability = "host's programs"
	// HostKernel: the sandbox runs on the host's kernel.
	HostKernel Ability = "host's kernel"
	// HostProcesses: the sandbox descends from paddock, so it is in [Descendants] and inherits [Lab.Refuse] and [Lab.Graft].
	HostProcesses Ability = "paddock's children"
	// Overlay: large directories of the workspace are lent. Without it, dependencies are the sandbox's own.
	Overlay Ability = "overlay"
	// KeepsCapitals: the user's disk lists a name as it was written.
	KeepsCapitals Ability = "keeps capitals"
	// OutlastsKill: when paddock is killed, what the sandbox has written is kept even if it had not crossed yet.
	OutlastsKill Ability = "outlasts a kill"
	// NotRoot: commands have the user's own id and no capability.
	NotRoot Ability = "not root"
	// Capture: programs need no proxy variables.
	Capture Ability = "capture"
	// SharedSockets: a Unix socket of the host can be shared.
	SharedSockets Ability = "shared sockets"
	// Nesting: --nested works.
	Nesting Ability = "nesting"
)

func abilities() []Ability {
	return []Ability{HostPrograms, HostKernel, HostProcesses, Overlay, KeepsCapitals, OutlastsKill, NotRoot, Capture, SharedSockets, Nesting}
}

// A wall is one way to run the suite.
type wall struct {
	name  string
	lacks []Ability
	// slow walls run only the tests that call Gate, Core or OnlyOn.
	slow bool
	// gateOnly walls differ from another only in where the files are. They run only the tests that call Gate or OnlyOn.
	gateOnly bool
	// mountHome, if set, puts a disk on each user's empty home.
	mountHome func(*Lab)
	// env selects the wall for every verb: PADDOCK_WALL, PADDOCK_IMAGE and the like. Each user gets it.
	env []string
	// notice is what paddock says at every start behind this wall. It is left out of a Result's Stderr.
	notice string
	// start, if set, runs once in the finished lab, before any test. It returns more of env, and what is to be
	// done after the last test, or nil. Its error is the reason for which every test is skipped.
	start func() (env []string, stop func(), err error)
	// prepare, if set, is the last step of making each user.
	prepare func(*Lab)
}

// walls has a row for each line of the table in docs/reference/walls.md, and for each run in .ci/run. The first runs every test.
func walls() []wall {
	return []wall{
		{name: "native"},
		{name: "ntfs", lacks: []Ability{KeepsCapitals}, gateOnly: true, mountHome: homeThatIgnoresCase},
		{name: "image", lacks: []Ability{HostPrograms, NotRoot, Nesting}, prepare: func(l *Lab) {
			l.ShareImage(Debian)
			l.Setenv("PADDOCK_IMAGE", Debian.Path(l.t))
		}},
		{
			name: "bwrap", lacks: []Ability{Overlay, Capture, Nesting}, env: []string{"PADDOCK_WALL=bwrap"}, prepare: onlyBubblewrap,
			notice: "paddock: this machine cannot capture traffic (bubblewrap leaves its children no capabilities), " +
				"so only programs that obey HTTPS_PROXY reach the network\n  to fix that: get the native wall, as paddock doctor says\n",
		},
		Docker.wall("docker"),
		Podman.wall("podman"),
		BlindDocker.wall("volume"),
		{
			name: "kubernetes", lacks: []Ability{HostPrograms, HostKernel, HostProcesses, Overlay, SharedSockets}, slow: true,
			env: []string{"PADDOCK_WALL=kubernetes", "PADDOCK_IMAGE=lab/debian"}, prepare: (*Lab).UseCluster,
		},
		{
			name: "vm", slow: true, lacks: []Ability{HostPrograms, HostKernel, HostProcesses, Overlay, OutlastsKill, NotRoot, SharedSockets},
			prepare: func(l *Lab) { l.UseVM(Debian) },
		},
	}
}

// chosenWall returns the wall that the run is about.
func chosenWall() (wall, error) {
	name := cmp.Or(os.Getenv("PADDOCK_LAB_WALL"), walls()[0].name)
	var names []string
	for _, w := range walls() {
		if w.name == name {
			return w, nil
		}
		names = append(names, w.name)
	}
	return wall{}, fmt.Errorf("PADDOCK_LAB_WALL is %q, and the walls are: %s", name, strings.Join(names, ", "))
}

// raise starts what the wall needs, and returns what ends it.
func (w *wall) raise() (stop func(), err error) {
	if w.start != nil {
		var env []string
		env, stop, err = w.start()
		w.env = append(w.env, env...)
	}
	if stop == nil {
		stop = func() {}
	}
	return stop, err
}

// Wall returns the name of this run's wall, as PADDOCK_LAB_WALL has it.
func Wall() string { return world.wall.name }

// WallHas reports whether this run's wall has the ability.
func WallHas(ability Ability) bool { return !slices.Contains(world.wall.lacks, ability) }

// NeedWall skips a test or a subtest that does not apply to this run's wall. That is no gap in the machine, so it never fails.
func NeedWall(t testing.TB, needs ...Ability) {
	t.Helper()
	for _, ability := range needs {
		if !WallHas(ability) {
			t.Skipf("the %s wall lacks this: %s", Wall(), ability)
		}
	}
}

// Gate runs a test on every wall that has what it needs, and is its first line. It is for the gate's cases.
func Gate(t testing.TB, needs ...Ability) {
	t.Helper()
	world.aboutWalls.Store(topName(t), true)
	NeedWall(t, needs...)
}

// Core is like Gate, but leaves out the walls that differ from another only in where the files are.
// It is for the boundary, the main steps of a sandbox's life, and verify.
func Core(t testing.TB, needs ...Ability) {
	t.Helper()
	if world.wall.gateOnly {
		t.Skipf("the %s wall runs only the gate's cases", Wall())
	}
	Gate(t, needs...)
}

// Case is like Core, but leaves out the slow walls. It is for everyday work.
func Case(t testing.TB, needs ...Ability) {
	t.Helper()
	if world.wall.slow {
		t.Skipf("the %s wall is slow, and runs only the core tests", Wall())
	}
	Core(t, needs...)
}

// OnlyOn is like Gate, for a test of what is peculiar to the named walls.
func OnlyOn(t testing.TB, names ...string) {
	t.Helper()
	for _, name := range names {
		if !slices.ContainsFunc(walls(), func(w wall) bool { return w.name == name }) {
			t.Fatalf("lab: there is no wall %q", name)
		}
	}
	if !slices.Contains(names, Wall()) {
		t.Skip("only with PADDOCK_LAB_WALL=" + strings.Join(names, " or "))
	}
	Gate(t)
}

// Sandbox returns the words that go before a command to run it in a sandbox with these flags. That is paddock run,
// but on a slow wall all the commands share one start.
func (l *Lab) Sandbox(flags ...string) []string {
	l.t.Helper()
	if !world.wall.slow {
		return slices.Concat([]string{"paddock", "run"}, flags, []string{"--"})
	}
	l.Paddock(append([]string{"up"}, flags...)...).OK()
	l.t.Cleanup(func() { l.Paddock("down") })
	return []string{"paddock", "exec", "--"}
}

// needMark skips, on all walls but the first, a test that has not said that it is about walls.
func needMark(t testing.TB) {
	t.Helper()
	_, isTest := t.(*testing.T)
	if _, marked := world.aboutWalls.Load(topName(t)); isTest && !marked && Wall() != walls()[0].name {
		t.Skip("not about the wall")
	}
}

func topName(t testing.TB) string {
	name, _, _ := strings.Cut(t.Name(), "/")
	return name
}
