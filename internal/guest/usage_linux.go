package guest

import (
	"bytes"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
)

const (
	// tick is the unit of times in /proc.
	tick = 10 * time.Millisecond
	// maxLookedAt bounds the processes that one look covers, and the descriptors of each.
	maxLookedAt = 4096
)

// A sample is what /proc says of one process.
type sample struct {
	parent, group int
	// own is its CPU time, and reaped that of the children that it has waited for.
	own, reaped time.Duration
	// reapedFaults grows with every such child, however brief.
	reapedFaults int64
	started      time.Duration // since the boot
	memory       int64
	state        string
}

func sampleOf(pid int) (s sample, ok bool) {
	dir := "/proc/" + strconv.Itoa(pid)
	stat, _ := os.ReadFile(dir + "/stat")
	statm, _ := os.ReadFile(dir + "/statm")
	fields, pages := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:]), bytes.Fields(statm)
	const first, last = 3, 22 // as proc_pid_stat(5) numbers them
	if len(fields) <= last-first || len(pages) < 3 {
		return s, false
	}
	number := func(field []byte) int64 {
		n, _ := strconv.ParseInt(string(field), 10, 64)
		return n
	}
	at := func(n int) int64 { return number(fields[n-first]) }
	return sample{
		parent: int(at(4)), group: int(at(5)), reapedFaults: at(11), state: string(fields[stateField]),
		own: time.Duration(at(14)+at(15)) * tick, reaped: time.Duration(at(16)+at(17)) * tick, started: time.Duration(at(22)) * tick,
		memory: (number(pages[1]) - number(pages[2])) * int64(os.Getpagesize()),
	}, true
}

func (g *guest) Usage() (protocol.Usage, error) {
	pids, err := processes()
	if err != nil {
		return protocol.Usage{}, err
	}
	// The guest's own time is left out, or looking would count as work.
	self, _ := sampleOf(1)
	u := protocol.Usage{CPU: self.reaped, Memory: self.memory, Processes: len(pids), Turnover: uint64(self.reapedFaults)}
	all := map[int]sample{}
	for _, pid := range pids[:min(len(pids), maxLookedAt)] {
		if s, ok := sampleOf(pid); ok {
			all[pid] = s
			u.CPU += s.own + s.reaped
			u.Memory += s.memory
			if s.state == "R" || s.state == "D" {
				u.Running++
			}
			u.Turnover += uint64(s.reapedFaults) + uint64(pid)<<32
		}
	}
	var now unix.Timespec
	if started, ok := g.youngestJob(all); ok && unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) == nil {
		u.Job = max(time.Duration(now.Nano())-started, tick)
	}
	return u, nil
}

// youngestJob returns when it started. Shells and agents alike give a process group of its own to each command that they run.
func (g *guest) youngestJob(all map[int]sample) (started time.Duration, found bool) {
	below := map[int][]int{}
	for pid, s := range all {
		below[s.parent] = append(below[s.parent], pid)
	}
	// family lists a process and its descendants. Samples taken at different moments could form a loop.
	family := func(pid int) []int {
		members := []int{pid}
		for i := 0; i < len(members) && len(members) <= len(all); i++ {
			members = append(members, below[members[i]]...)
		}
		return members
	}
	var commands []int
	g.children.mu.Lock()
	for leader, p := range g.byPID {
		if p.terminal != nil {
			commands = append(commands, below[leader]...)
		}
	}
	g.children.mu.Unlock()

	servers, _ := g.servers() // without them, a server passes for a job
	for _, command := range commands {
		for _, pid := range family(command) {
			s := all[pid]
			if s.group != all[command].group && s.group != all[s.parent].group && s.state != "Z" && s.started >= started && !serves(family(pid), servers) {
				started, found = s.started, true
			}
		}
	}
	return started, found
}

// serves reports whether one of the processes holds one of the sockets.
func serves(pids []int, servers []server) bool {
	if len(servers) == 0 {
		return false
	}
	sockets := map[string]bool{}
	for _, s := range servers {
		sockets[strconv.FormatUint(uint64(s.inode), 10)+"]"] = true
	}
	for _, pid := range pids {
		dir, err := os.Open("/proc/" + strconv.Itoa(pid) + "/fd")
		if err != nil {
			continue
		}
		names, _ := dir.Readdirnames(maxLookedAt)
		dir.Close()
		for _, name := range names {
			target, _ := os.Readlink(dir.Name() + "/" + name)
			if inode, ok := strings.CutPrefix(target, "socket:["); ok && sockets[inode] {
				return true
			}
		}
	}
	return false
}
