package e2e

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/lab"
)

// lifeStatus spells out the JSON fields, so that a renamed one fails here.
type lifeStatus struct {
	Name       string   `json:"name"`
	Workspace  string   `json:"workspace"`
	State      string   `json:"state"`
	Reason     string   `json:"reason"`
	Wanted     string   `json:"wanted"`
	PID        int      `json:"pid"`
	FailedHook string   `json:"failed_hook"`
	Changed    []string `json:"config_changed"`
	Sessions   []struct {
		ID       int    `json:"id"`
		Title    string `json:"title"`
		Attached bool   `json:"attached"`
	} `json:"sessions"`
}

func lifeOf(t *testing.T, l *lab.Lab) lifeStatus {
	t.Helper()
	return shownAs[lifeStatus](t, l, "status")
}

func wantLife(t *testing.T, l *lab.Lab, state string) lifeStatus {
	t.Helper()
	s := lifeOf(t, l)
	if s.State != state {
		t.Fatalf("want a sandbox that is %s, got %+v", state, s)
	}
	return s
}

func wantRefusal(t *testing.T, r lab.Result, parts ...string) {
	t.Helper()
	if r.Status != 125 {
		t.Fatalf("want a refusal: %v", r)
	}
	mustHave(t, r.Stderr, parts...)
}

func processesNamed(l *lab.Lab, name string) []int {
	return slices.DeleteFunc(l.Processes(), func(pid int) bool { return lab.Name(pid) != name })
}

func trustMod(l *lab.Lab, settings string) {
	l.WriteFile("paddock.mod", "sandbox (\n"+settings+"\n)\n")
	l.Paddock("trust").OK()
}

// sandboxDir returns the state directory of the user's only sandbox.
func sandboxDir(t *testing.T, state string) string {
	t.Helper()
	var found []string
	_ = filepath.WalkDir(state, func(path string, _ fs.DirEntry, _ error) error {
		if filepath.Base(path) == "record.json" {
			found = append(found, filepath.Dir(path))
		}
		return nil
	})
	if len(found) != 1 {
		t.Fatalf("want one sandbox, got %q", found)
	}
	return found[0]
}

// holdSandbox starts a command that runs until the function is called.
func holdSandbox(t *testing.T, l *lab.Lab, script string) (finish func() lab.Result) {
	t.Helper()
	cmd := l.Command("paddock", "exec", "--", "sh", "-c", script+"; echo holding; cat; echo finished")
	input, err := cmd.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	cmd.Start().WaitFor("holding")
	return func() lab.Result { input.Close(); return cmd.Wait() }
}

func TestLifeOwnership(t *testing.T) {
	lab.Core(t)
	t.Parallel()
	l := lab.New(t)
	first := holdSandbox(t, l, "echo shared > /tmp/mark")
	second := holdSandbox(t, l, "cat /tmp/mark")
	if s := wantLife(t, l, "running"); len(s.Sessions) != 2 || s.Wanted != "down" || s.Workspace != l.Project {
		t.Errorf("with two users: %+v", s)
	}
	first().OK()
	wantLife(t, l, "running")
	mustHave(t, second().OK(), "shared", "finished")
	if s := wantLife(t, l, "stopped"); s.Reason != "" || s.PID != 0 {
		t.Errorf("after the last user: %+v", s)
	}

	third := holdSandbox(t, l, "test ! -e /tmp/mark || exit")
	l.Paddock("up").OK()
	third().OK()
	s := wantLife(t, l, "running")
	if all := shownAs[[]lifeStatus](t, l, "list"); len(all) != 1 || all[0].Name != s.Name || all[0].Wanted != "up" || lab.Name(all[0].PID) != "paddock-supervisor" {
		t.Errorf("list gives %+v", all)
	}

	// Nothing that a command held stays with the supervisor.
	descriptors := func() int { open, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", s.PID)); return len(open) }
	l.Paddock("exec", "--", "touch", "out").OK() // the first change to land opens the journal
	before := descriptors()
	l.Sh("for i in 1 2 3 4 5; do paddock exec -- true < /etc/passwd > out; paddock exec -- missing 2> out; done; true").OK()
	l.Eventually("the descriptors to be closed", func() bool { return descriptors() <= before })

	cut := holdSandbox(t, l, "true")
	says(t, l, "paddock down", "is down")
	if r := cut(); r.Status == 0 || !strings.Contains(r.Stderr, "was stopped") {
		t.Errorf("a command during down: %v", r)
	}
	says(t, l, "paddock down", "was not running")
	l.Eventually("all to end", func() bool { return len(l.Processes()) == 0 })
}

func TestLifeSettingsOfARunningSandbox(t *testing.T) {
	lab.Case(t)
	t.Parallel()
	l := lab.New(t)
	trustMod(l, "env ( COLOUR=red )")
	l.Paddock("up", "--tmp-size", "64M").OK()
	l.Paddock("exec", "--tmp-size", "64M", "--", "true").OK()
	wantRefusal(t, l.Paddock("exec", "--tmp-size", "32M", "--", "true"), "--tmp-size 32M", "64", "paddock down")
	wantRefusal(t, l.Paddock("up", "--share", l.Mkdir("~/data")), "--share", "no such")
	says(t, l, "paddock exec --env ONCE=yes -- printenv ONCE && ! paddock exec -- printenv ONCE", "yes")
	if s := lifeOf(t, l); len(s.Changed) != 0 {
		t.Errorf("nothing has changed: %+v", s)
	}

	trustMod(l, "env ( COLOUR=blue )")
	says(t, l, "paddock status; paddock exec -- printenv COLOUR", "paddock.mod has changed", "red")
	says(t, l, "paddock down; paddock up; paddock exec -- printenv COLOUR", "blue")
	if s := lifeOf(t, l); len(s.Changed) != 0 {
		t.Errorf("after a new start: %+v", s)
	}
}

func TestLifeHooks(t *testing.T) {
	lab.Case(t)
	t.Parallel()
	l := lab.New(t)
	l.Setenv("PATH", filepath.Dir(l.WriteFile("~/.local/bin/claude", "#!/bin/sh\necho agent ran\n"))+":"+l.Getenv("PATH"))
	l.Setenv("ANTHROPIC_API_KEY", "made up")
	const hooks = `on create ( "echo one >> runs; echo shown$((6*7))" %q )
		on up ( "echo up >> runs; exit 3" "sh -c 'until test -e go; do echo tick; sleep 0.05; done; touch survived' &" )`
	trustMod(l, fmt.Sprintf(hooks, "test -e mended"))
	wantRefusal(t, l.Paddock("up"), "shown42", `"test -e mended" failed`)
	if s := wantLife(t, l, "running"); s.FailedHook != "test -e mended" {
		t.Errorf("after the failure: %+v", s)
	}
	wantRefusal(t, l.Paddock("claude"), "test -e mended", "paddock up")
	wantRefusal(t, l.Paddock("up"), "test -e mended")
	says(t, l, "paddock shell -- -c 'touch mended'", "warning")
	says(t, l, "paddock up && paddock claude", "warning: on up", "status 3", "agent ran")
	l.WriteFile("go", "")
	l.Eventually("what the hook left to run on", func() bool { return l.Exists("survived") })

	l.Paddock("down").OK()
	trustMod(l, fmt.Sprintf(hooks, "false"))
	wantRefusal(t, l.Paddock("up"), `"false" failed`)
	trustMod(l, fmt.Sprintf(hooks, "echo two >> runs"))
	l.Paddock("up").OK()
	if runs := l.ReadFile("runs"); runs != "one\nup\ntwo\nup\n" {
		t.Errorf("the hooks ran as %q", runs)
	}
}

func TestLifeEightUpsAtOnce(t *testing.T) {
	lab.Case(t)
	t.Parallel()
	l := lab.New(t)
	trustMod(l, `on create ( "echo create >> runs" )`+"\n"+`on up ( "echo up >> runs" )`)
	var ups []*lab.Cmd
	for range 8 {
		ups = append(ups, l.Command("sh", "-c", "paddock up && cat runs").Start())
	}
	for _, up := range ups {
		if runs := up.Wait().OK(); runs != "create\nup" {
			t.Errorf("an up returned when the hooks had run as %q", runs)
		}
	}
	if all, guests := shownAs[[]lifeStatus](t, l, "list"), processesNamed(l, "paddock-guest"); len(all) != 1 || len(guests) != 1 {
		t.Errorf("there are the sandboxes %+v, and the guests %v", all, guests)
	}
}

func TestLifeBackgroundAndPause(t *testing.T) {
	lab.Core(t)
	t.Parallel()
	l := lab.New(t)
	l.WriteFile("leave", "#!/bin/sh\n(until test -e go; do sleep 0.05; done; echo late; touch \"$1\") &\n")
	l.Paddock("up").OK()
	l.Sh("paddock exec -- ./leave to-file > out 2>&1 && paddock exec -- ./leave to-null > /dev/null 2>&1").OK()
	term := l.Terminal()
	term.Type("paddock exec -- ./leave to-terminal")
	wantShellStatus(t, term, 0)
	l.WriteFile("go", "")
	l.Eventually("what was left to run on", func() bool {
		return l.Exists("to-file") && l.Exists("to-null") && l.Exists("to-terminal") && l.ReadFile("out") == "late\n"
	})

	finish := holdSandbox(t, l, "true")
	still := machineStandsStill(l)
	if lab.Wall() != "vm" {
		l.Eventually("cat to start", func() bool { return len(processesNamed(l, "cat")) == 1 })
		cat := processesNamed(l, "cat")[0]
		still = func() bool { return lab.State(cat) == "T" }
	}
	says(t, l, "paddock pause", "is paused")
	wantLife(t, l, "paused")
	l.Eventually("cat to stand still", still)
	wantRefusal(t, l.Paddock("exec", "--", "true"), "paused", "paddock resume")
	says(t, l, "paddock resume", "is running")
	mustHave(t, finish().OK(), "finished")
	says(t, l, "paddock pause && paddock down", "is down")
	wantRefusal(t, l.Paddock("pause"), "not running")
}

func TestLifeAgentWithoutATerminalEndsWithItsCaller(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.Setenv("PATH", filepath.Dir(l.WriteFile("~/.local/bin/claude", "#!/bin/sh\necho working; exec sleep 600\n"))+":"+l.Getenv("PATH"))
	l.Setenv("ANTHROPIC_API_KEY", "made up")
	other := holdSandbox(t, l, "true")
	agent := l.Command("paddock", "claude").Start()
	agent.WaitFor("working")
	agent.Signal(syscall.SIGKILL)
	if r := agent.Wait(); strings.Contains(r.Stderr, "Ctrl-") {
		t.Errorf("there is no key to press: %v", r)
	}
	l.Eventually("the agent to end", func() bool { return len(lifeOf(t, l).Sessions) == 1 })
	mustHave(t, other().OK(), "finished")
}

func TestLifeSocketAndSecretsArePrivate(t *testing.T) {
	lab.Case(t)
	t.Parallel()
	const value = "made-up-value-5f2c9e"
	l := lab.New(t)
	state := l.Mkdir("~/" + strings.Repeat("a-very-deep-directory/", 12))
	l.Setenv("PADDOCK_HOME", state)
	l.Setenv("API_KEY", value)
	l.Paddock("up", "--secret", "API_KEY@api.example.com").OK()
	dir := sandboxDir(t, state)
	socket := filepath.Join(dir, "supervisor.sock")
	if info, err := os.Stat(socket); err != nil || info.Mode() != fs.ModeSocket|0o600 {
		t.Errorf("the socket is %v, %v", info, err)
	}
	l.Paddock("exec", "--", "sh", "-c", `test -n "$API_KEY" && test ! -e "$1" && ! grep supervisor /proc/net/unix`, "sh", socket).OK()

	proc := fmt.Sprint("/proc/", lifeOf(t, l).PID)
	for _, path := range []string{dir + "/record.json", proc + "/environ", proc + "/cmdline"} {
		if strings.Contains(l.ReadFile(path), value) {
			t.Errorf("%s holds the secret's value", path)
		}
	}
	mustHave(t, l.ReadFile(dir+"/record.json"), "API_KEY")
}

func TestLifeStaleRecordSparesAnotherProcess(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.Paddock("up").OK()
	pid, dir := lifeOf(t, l).PID, sandboxDir(t, l.Home)
	if err := syscall.Kill(pid, syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	l.Eventually("all to end", func() bool { return len(l.Processes()) == 0 })
	bystander := l.Command("sleep", "600").Start()
	var record struct{ Observed json.RawMessage }
	stale := l.ReadFile(dir + "/record.json")
	if err := json.Unmarshal([]byte(stale), &record); err != nil {
		t.Fatal(err)
	}
	_, after, _ := strings.Cut(string(record.Observed), `"pid"`)
	stale = strings.Replace(stale, after, strings.Replace(after, fmt.Sprint(pid), fmt.Sprint(bystander.Process.Pid), 1), 1)
	l.WriteFile(dir+"/record.json", stale)
	if s := wantLife(t, l, "stopped"); s.Reason != "crashed" || s.PID != 0 {
		t.Errorf("after the crash: %+v", s)
	}

	// While the lock is held, as by one who is starting the sandbox, down goes by the record.
	lock := l.Command("flock", dir+"/supervisor.lock", "sh", "-c", "echo held; sleep 0.3").Start()
	lock.WaitFor("held")
	says(t, l, "paddock down", "was not running")
	l.Paddock("exec", "--", "true").OK()
	if lab.State(bystander.Process.Pid) == "" {
		t.Error("the process that had the supervisor's id was ended")
	}
}

// otherBuild does what every build's supervisor does, but speaks another version.
const otherBuild = `
import fcntl, json, os, socket, sys
os.chdir(sys.argv[1])
lock = open("supervisor.lock")
fcntl.flock(lock, fcntl.LOCK_EX)
record = json.load(open("record.json"))
birth = open("/proc/sys/kernel/random/boot_id").read().strip() + "/" + open("/proc/self/stat").read().rsplit(")")[-1].split()[19]
record["observed"].update(running=True, pid=os.getpid(), birth=birth)
with open("record.json", "w") as file:
    json.dump(record, file)
server = socket.socket(socket.AF_UNIX)
server.bind("supervisor.sock")
server.listen()
print("listening", flush=True)
while True:
    with server.accept()[0] as client:
        client.send(b"\xff")
`

func TestLifeIncompatibleSupervisor(t *testing.T) {
	t.Parallel()
	lab.Need(t, "python3")
	l := lab.New(t)
	l.Paddock("exec", "--", "true").OK()
	other := l.Command("python3", "-c", otherBuild, sandboxDir(t, l.Home)).Start()
	other.WaitFor("listening")
	wantRefusal(t, l.Paddock("exec", "--", "true"), "incompatible build", "paddock down")
	says(t, l, "paddock list", "running (incompatible)")
	says(t, l, "paddock status", "another build")
	says(t, l, "paddock down && paddock exec -- true", "is down")
	if r := other.Wait(); r.Status != -int(syscall.SIGTERM) {
		t.Error(r)
	}
}
