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
	// A Mark lies in [minMark, 2*minMark), far above any limit that someone has chosen.
	minMark = 1 << 48
	// maxPasses bounds the wait for a process that cannot die yet, such as one that waits for a disk.
	maxPasses = 200
	passPause = time.Millisecond
)

// New marks this process, and so all that it starts until the next call.
func New() Mark {
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_LOCKS, &limit) != nil {
		return 0
	}
	if limit.Cur = minMark + rand.Uint64N(minMark); unix.Setrlimit(unix.RLIMIT_LOCKS, &limit) != nil {
		return 0
	}
	return Mark(limit.Cur)
}

// Kill kills every other process that has the mark, is in the session of leader, or descends from one of those.
// A leader of 0 is none. It returns when they are gone.
func (m Mark) Kill(leader int) error {
	for range maxPasses {
		all, settled, err := list()
		if err != nil {
			return err
		}
		for _, p := range m.among(all, leader) {
			// A zombie's other threads may live.
			_ = unix.Kill(p.pid, unix.SIGKILL) // it may have ended
			settled = settled && p.zombie
		}
		if settled {
			break
		}
		time.Sleep(passPause)
	}
	return nil
}

type process struct {
	pid, parent, session int
	zombie               bool
	mark                 Mark
}

// among returns the processes that are to be killed, with the leader first: a shell would go on to its next command.
func (m Mark) among(all []process, leader int) (found []process) {
	children := map[int][]process{}
	for _, p := range all {
		if m != 0 && p.mark == m || leader != 0 && p.session == leader {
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

// list is not settled if a process ended meanwhile, as that may have left a child which is not listed.
func list() (all []process, settled bool, err error) {
	entries, err := os.ReadDir("/proc")
	settled = true
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil || pid == os.Getpid() {
			continue
		}
		stat, _ := os.ReadFile("/proc/" + entry.Name() + "/stat")
		limits, _ := os.ReadFile("/proc/" + entry.Name() + "/limits")
		if p, ok := parse(pid, stat, limits); ok {
			all = append(all, p)
		} else {
			settled = false
		}
	}
	return all, settled, err
}

// parse reads a process's stat and limits. The process chooses its name, which may hold a parenthesis.
func parse(pid int, stat, limits []byte) (p process, ok bool) {
	const stateField, parentField, sessionField = 0, 1, 3
	fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
	if len(fields) <= sessionField || len(limits) == 0 {
		return p, false
	}
	p.pid, p.zombie = pid, string(fields[stateField]) == "Z"
	p.parent, _ = strconv.Atoi(string(fields[parentField]))
	p.session, _ = strconv.Atoi(string(fields[sessionField]))
	_, rest, _ := bytes.Cut(limits, []byte("Max file locks"))
	soft, _, _ := bytes.Cut(bytes.TrimLeft(rest, " "), []byte(" "))
	if mark, err := strconv.ParseUint(string(soft), 10, 64); err == nil {
		p.mark = Mark(mark)
	}
	return p, true
}
