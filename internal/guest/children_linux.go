package guest

import (
	"bytes"
	"errors"
	"os"
	"slices"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/guest/confine"
	"github.com/paddock-sandbox/paddock/internal/guest/proctree"
)

// children keeps track of the sandbox's processes. As process 1, the guest also reaps every orphan.
type children struct {
	mu sync.Mutex
	// changed is signalled when alive changes.
	changed sync.Cond
	alive   bool // whether there may be a child
	started int  // counts the forks
	byPID   map[int]*process
	paused  bool
	// asleep lists the processes that were stopped before the pause, and stay so after it.
	asleep []int
}

func newChildren() *children {
	c := &children{byPID: map[int]*process{}}
	c.changed.L = &c.mu
	go c.reap()
	return c
}

// fork calls start on the confined thread, and follows the process whose id it returns.
func (c *children) fork(thread *confine.Thread, p *process, start func() (int, error)) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	p.mark = proctree.New()
	err := thread.Do(func() (err error) {
		p.pid, err = start()
		return err
	})
	if err != nil {
		return err
	}
	c.byPID[p.pid], c.alive = p, true
	c.started++
	c.changed.Broadcast()
	return nil
}

func (c *children) reap() {
	c.mu.Lock()
	for {
		for !c.alive {
			c.changed.Wait()
		}
		started := c.started
		c.mu.Unlock()
		var status unix.WaitStatus
		pid, err := unix.Wait4(-1, &status, unix.WALL|unix.WUNTRACED, nil)
		c.mu.Lock()

		switch p := c.byPID[pid]; {
		case errors.Is(err, unix.ECHILD) && started == c.started:
			c.alive = false
			c.changed.Broadcast()
		case p == nil:
		case !status.Stopped():
			delete(c.byPID, pid)
			p.exited <- exitStatus(status)
		case p.terminal != nil && !c.paused:
			select {
			case p.stopped <- struct{}{}:
			default:
			}
		}
	}
}

// exitStatus gives a status as a shell does.
func exitStatus(status unix.WaitStatus) uint8 {
	if status.Signaled() {
		return 128 + uint8(status.Signal())
	}
	return uint8(status.ExitStatus())
}

func (c *children) Shutdown(grace time.Duration) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	first := unix.SIGKILL
	if grace > 0 {
		first = unix.SIGTERM
		defer time.AfterFunc(grace, func() { _ = signalAll(unix.SIGKILL) }).Stop()
	}
	if err := errors.Join(signalAll(first), signalAll(unix.SIGCONT)); err != nil {
		return err
	}
	for c.alive {
		c.changed.Wait()
	}
	return nil
}

func (c *children) Pause() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.paused {
		return nil
	}
	pids, err := processes()
	if err != nil {
		return err
	}
	c.asleep = slices.DeleteFunc(pids, func(pid int) bool { return c.byPID[pid] != nil || !isStopped(pid) })
	c.paused = true
	return signalAll(unix.SIGSTOP)
}

func (c *children) Resume() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	pids, err := processes()
	if err != nil {
		return err
	}
	// Children first, so that no shell finds its job stopped.
	for _, pid := range slices.Backward(pids) {
		if !slices.Contains(c.asleep, pid) {
			_ = unix.Kill(pid, unix.SIGCONT) // it may have been killed meanwhile
		}
	}
	c.paused, c.asleep = false, nil
	return nil
}

// signalAll reaches every process but the guest. No fork can slip past it.
func signalAll(signal unix.Signal) error {
	if err := unix.Kill(-1, signal); !errors.Is(err, unix.ESRCH) {
		return err
	}
	return nil
}

// processes lists all but the guest, by rising id.
func processes() ([]int, error) {
	entries, err := os.ReadDir("/proc")
	var pids []int
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil && pid != 1 {
			pids = append(pids, pid)
		}
	}
	slices.Sort(pids)
	return pids, err
}

// The fields of /proc/PID/stat, counted from after the command's name.
const (
	stateField   = 0
	sessionField = 3
)

// statField returns "" for a process that is gone.
func statField(pid, field int) string {
	stat, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	// The name may itself hold a parenthesis.
	if fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:]); field < len(fields) {
		return string(fields[field])
	}
	return ""
}

func isStopped(pid int) bool { return statField(pid, stateField) == "T" }
