package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/lab"
)

// delegate makes a child of the test's own control group in each hierarchy of version 1, which the user
// may join. It returns their directories, and the line of shell that joins them.
func delegate(t *testing.T, l *lab.Lab) (dirs map[string]string, join string) {
	own, _ := os.ReadFile("/proc/self/cgroup")
	dirs = map[string]string{}
	for line := range strings.Lines(string(own)) {
		f := strings.SplitN(strings.TrimSpace(line), ":", 3)
		name, _, _ := strings.Cut(f[1], ",")
		if name != "memory" && name != "cpu" && name != "pids" {
			continue
		}
		dir, err := os.MkdirTemp(filepath.Join("/sys/fs/cgroup", name, f[2]), "lab-")
		if err != nil {
			lab.Skip(t, "no control group can be made: "+err.Error())
		}
		t.Cleanup(func() {
			// A failed test leaves groups in it.
			l.Eventually("removing "+dir, func() bool {
				return exec.Command("find", dir, "-type", "d", "-delete").Run() == nil
			})
		})
		for _, path := range []string{dir, dir + "/cgroup.procs"} {
			if err := os.Chown(path, l.UID, l.GID); err != nil {
				t.Fatal(err)
			}
		}
		dirs[name], join = dir, join+"echo $$ >"+dir+"/cgroup.procs; "
	}
	if len(dirs) < 3 {
		lab.Skip(t, "this test needs control groups of version 1")
	}
	return dirs, join
}

func TestLimits(t *testing.T) {
	lab.Case(t, lab.HostProcesses)
	t.Parallel()
	lab.Need(t, "unshare", "mount")
	l := lab.New(t)
	dirs, join := delegate(t, l)
	groups := func(controller string) []string {
		found, _ := filepath.Glob(dirs[controller] + "/paddock-*")
		return found
	}
	const hog, forks = "dd if=/dev/zero of=/dev/null bs=48M count=1 status=none", "sh -c 'for i in $(seq 20); do sleep 60 & done'"
	for _, c := range []struct {
		args, report string
		status       int
	}{
		{"--memory 24M -- " + hog, "out of memory: the kernel killed 1 of the sandbox's processes, under --memory 24MiB", 137},
		{"--pids 12 -- " + forks, "under --pids 12", 2},
		{`--pids 12 --nested -- unshare -UrmC sh -c 'mount -t cgroup -o pids none /tmp && echo max >/tmp/pids.max && "$@"' - ` + forks, "under --pids 12", 2},
		{"--memory 128M -- " + hog, "", 0},
		{"--pids 64 -- " + forks, "", 0},
	} {
		if (l.UID == 0 || !lab.WallHas(lab.Nesting)) && strings.Contains(c.args, "--nested") {
			continue // without capabilities, root cannot map itself in a user namespace
		}
		r := l.Sh(join + "paddock run " + c.args)
		if r.Status != c.status || !strings.Contains(r.Stderr, c.report) || c.report == "" && r.Stderr != "" {
			t.Errorf("%s: want status %d and %q, got %v", c.args, c.status, c.report, r)
		}
	}

	running := l.Command("sh", "-c", join+"exec paddock run --memory 64M --cpus 0.5 --pids 50 -- sh -c 'echo ready; exec sleep 600'").Start()
	running.WaitFor("ready")
	l.Sh(join + "paddock run --pids 50 -- true").OK() // its sweep spares a group in use
	for file, want := range map[string]string{"cpu.cfs_quota_us": "50000", "memory.memsw.limit_in_bytes": "67108864", "pids.max": "50"} {
		controller, _, _ := strings.Cut(file, ".")
		found := groups(controller)
		if len(found) != 1 {
			t.Fatalf("the groups of %s are %v, want one", controller, found)
		}
		if got := strings.TrimSpace(l.ReadFile(found[0] + "/" + file)); got != want {
			t.Errorf("%s is %s, want %s", file, got, want)
		}
		if members := strings.Fields(l.ReadFile(found[0] + "/commands/cgroup.procs")); len(members) != 1 {
			t.Errorf("the group of %s holds %v, want the command alone", controller, members)
		}
	}
	running.Signal(syscall.SIGKILL)
	running.Wait()
	l.Eventually("the end of the sandbox", func() bool { return l.ReadFile(groups("pids")[0]+"/pids.current") == "0\n" })

	// A limit that paddock itself is under stays in force, and does not fail the start.
	for file, value := range map[string]string{dirs["cpu"] + "/cpu.cfs_quota_us": "100000", dirs["memory"] + "/memory.limit_in_bytes": "100M"} {
		if err := os.WriteFile(file, []byte(value), 0); err != nil {
			t.Fatal(err)
		}
	}
	l.Sh(join + "paddock run --cpus 2 --memory 1G -- true").OK()
	for controller := range dirs {
		if left := groups(controller); left != nil {
			t.Errorf("left behind: %v", left)
		}
	}

	if l.UID != 0 {
		r := l.Paddock("run", "--pids", "50", "--", "touch", "ran")
		if r.Status != 125 || !strings.Contains(r.Stderr, "is not yours") || !strings.Contains(r.Stderr, "sudo chown") || l.Exists("ran") {
			t.Errorf("with no group of the user's: %v", r)
		}
	}
}
