package proctree

import (
	"bytes"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// A Mark lies in [minMark, 2*minMark), far above any limit that a person would set.
	minMark = 1 << 48
	// maxPasses limits how long Kill waits for a process that cannot die yet, such as one that is blocked on a disk.
	maxPasses    = 200
	passInterval = time.Millisecond
)

// New gives this process a new Mark, which every child inherits until the next call. It returns the zero Mark if the
// limit cannot be set.
func New() Mark {
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_LOCKS, &limit) != nil {
		return 0
	}
	limit.Cur = minMark + rand.Uint64N(minMark)
	if err := unix.Setrlimit(unix.RLIMIT_LOCKS, &limit); err != nil {
		return 0
	}
	return Mark(limit.Cur)
}

// Kill kills every other process that has the mark, is in the session of leader, or descends from such a process. A
// leader of 0 matches no session. Kill returns when the processes are gone, or after maxPasses attempts.
func (m Mark) Kill(leader int) error {
	for range maxPasses {
		all, stable, err := listProcesses()
		if err != nil {
			return err
		}
		for _, p := range m.selectTargets(all, leader) {
			// Zombies are signalled too, because their other threads may still be running.
			_ = unix.Kill(p.pid, unix.SIGKILL) // The process may have exited.
			stable = stable && p.zombie
		}
		if stable {
			break
		}
		time.Sleep(passInterval)
	}
	return nil
}

type process struct {
	pid, parent, session int
	zombie               bool
	mark                 Mark
}

// selectTargets returns the processes to kill. The leader comes first, because a shell that outlived its child would go
// on to its next command.
func (m Mark) selectTargets(all []process, leader int) (found []process) {
	children := map[int][]process{}
	for _, p := range all {
		hasMark := m != 0 && p.mark == m
		inSession := leader != 0 && p.session == leader
		if hasMark || inSession {
			found = append(found, p)
		} else {
			children[p.parent] = append(children[p.parent], p)
		}
	}
	for i := 0; i < len(found); i++ {
		found = append(found, children[found[i].pid]...)
		delete(children, found[i].pid)
	}
	if i := slices.IndexFunc(found, func(p process) bool { return p.pid == leader }); i >= 0 {
		found[i], found[0] = found[0], found[i]
	}
	return found
}

// listProcesses returns every process but this one. stable is false if a process exited during the listing, because it
// may have left a child that is not listed.
func listProcesses() (all []process, stable bool, err error) {
	entries, err := os.ReadDir("/proc")
	stable = true
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil || pid == os.Getpid() {
			continue
		}
		stat, _ := os.ReadFile("/proc/" + entry.Name() + "/stat")
		limits, _ := os.ReadFile("/proc/" + entry.Name() + "/limits")
		if p, ok := parseProcess(pid, stat, limits); ok {
			all = append(all, p)
		} else {
			stable = false
		}
	}
	return all, stable, err
}

// parseProcess reads the content of /proc/PID/stat and /proc/PID/limits. A process chooses its own name, which may
// contain a parenthesis.
func parseProcess(pid int, stat, limits []byte) (proc process, ok bool) {
	const stateField, parentField, sessionField = 0, 1, 3
	fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
	if len(fields) <= sessionField || len(limits) == 0 {
		return proc, false
	}
	proc.pid = pid
	proc.zombie = string(fields[stateField]) == "Z"
	proc.parent, _ = strconv.Atoi(string(fields[parentField]))
	proc.session, _ = strconv.Atoi(string(fields[sessionField]))
	_, rest, _ := bytes.Cut(limits, []byte("Max file locks"))
	soft, _, _ := bytes.Cut(bytes.TrimLeft(rest, " "), []byte(" "))
	if mark, err := strconv.ParseUint(string(soft), 10, 64); err == nil {
		proc.mark = Mark(mark)
	}
	return proc, true
}
