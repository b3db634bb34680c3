package machine

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

const (
	// guestName is the argv[0] of the guest.
	guestName = "paddock-machine-guest"
	// maxClockLead is how far the machine's clock may be ahead of the time in a request before the clock is set back.
	// A request can be delayed by that much.
	maxClockLead = 5 * time.Second
	// ioctlFreeze is FIFREEZE from <linux/fs.h>.
	ioctlFreeze = 0xc0045877
)

// Main runs this package's role and never returns, if the process is a machine's process 1 or the guest that process 1
// starts. Otherwise it returns at once.
func Main() {
	var err error
	switch {
	case os.Getpid() != 1:
		return
	case os.Args[0] == guestName:
		err = serveGuest()
	case os.Args[0] == Self && os.Getenv(machineVariable) != "":
		err = runInit()
	default:
		return
	}
	// The error goes to the console. When process 1 ends, the machine is turned off.
	fmt.Fprintln(os.Stderr, "paddock:", err)
	if os.Args[0] == Self {
		_ = unix.Reboot(unix.LINUX_REBOOT_CMD_POWER_OFF)
	}
	os.Exit(1)
}

// An initProcess is the state of the machine's process 1.
type initProcess struct {
	// marks is the guest's standard input. Writing a mark to it makes the guest start a new link.
	marks *os.File
}

// runInit is the machine's process 1. It returns when the guest has exited or the host has disconnected.
func runInit() error {
	if err := prepareDevices(); err != nil {
		return err
	}
	port, err := openPort(ControlPort)
	if err != nil {
		return err
	}
	// The machine writes first, because a write waits until the host has connected the port, whereas a read would
	// return EOF.
	replies := json.NewEncoder(port)
	if err := replies.Encode(reply{Version: Version}); err != nil {
		return err
	}
	var proc initProcess
	ended := make(chan error, 2)
	// If the start fails, every request gets that error as its reply, so that the user sees it.
	startErr := proc.start(ended)
	go func() {
		for lines := bufio.NewScanner(port); lines.Scan(); {
			var req request
			if json.Unmarshal(lines.Bytes(), &req) != nil {
				continue // The request was cut off when the machine was saved.
			}
			answer := reply{ID: req.Now, Version: Version}
			err := startErr
			if err == nil {
				answer.Memory, err = proc.handle(req)
			}
			if err != nil {
				answer.Error, answer.Hint = err.Error(), msg.Hint(err)
			}
			_ = replies.Encode(answer) // If this fails, the next read fails too.
		}
		ended <- errors.New("the host has gone")
	}()
	err = <-ended
	_ = halt()
	return err
}

// start mounts everything that the guest needs, and starts the guest. When the guest exits, an error is sent on ended.
func (p *initProcess) start(ended chan<- error) error {
	if err := mountAll(); err != nil {
		return err
	}
	// The kernel's default limit is too low for a build, and for the guest's many connections.
	if err := syscall.Setrlimit(unix.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 1 << 16, Max: 1 << 20}); err != nil {
		return fmt.Errorf("raising the limit on open files: %w", err)
	}
	theirs, ours, err := os.Pipe()
	if err != nil {
		return err
	}
	defer theirs.Close()
	guest, err := os.StartProcess(Self, []string{guestName}, &os.ProcAttr{
		Env: []string{"GOMAXPROCS=2"}, Files: []*os.File{theirs, os.Stdout, os.Stderr},
		Sys: &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWPID | unix.CLONE_NEWNS},
	})
	if err != nil {
		return fmt.Errorf("starting the guest: %w", err)
	}
	go func() {
		state, _ := guest.Wait()
		ended <- fmt.Errorf("the guest has ended: %v", state)
	}()
	p.marks = ours
	return nil
}

// handle corrects the clock, and carries out one request.
func (p *initProcess) handle(req request) (Memory, error) {
	if lead := time.Since(time.Unix(0, req.Now)); lead < 0 || lead > maxClockLead {
		if err := unix.ClockSettime(unix.CLOCK_REALTIME, new(unix.NsecToTimespec(req.Now))); err != nil {
			return Memory{}, fmt.Errorf("setting the clock: %w", err)
		}
	}
	switch req.Op {
	case opTick:
		return readMemory()
	case opLink:
		_, err := io.WriteString(p.marks, req.Mark+"\n")
		return Memory{}, err
	case opFlush:
		unix.Sync()
		return Memory{}, nil
	case opHalt:
		return Memory{}, halt()
	}
	return Memory{}, fmt.Errorf("unknown request %q", req.Op)
}

// halt freezes the disk's file system, which flushes it and empties its journal.
func halt() error {
	disk, err := os.Open(Disk)
	if err != nil {
		return err
	}
	defer disk.Close()
	return unix.IoctlSetInt(int(disk.Fd()), ioctlFreeze, 0)
}

func readMemory() (Memory, error) {
	info, err := os.ReadFile("/proc/meminfo")
	if err != nil {
		return Memory{}, err
	}
	_, rest, _ := strings.Cut(string(info), "MemAvailable:")
	number, _, _ := strings.Cut(strings.TrimSpace(rest), " ")
	kib, err := strconv.ParseInt(number, 10, 64)
	return Memory{Available: kib << 10}, err
}

// openPort opens a serial port. It waits until the port appears, and until its previous user has closed it. It needs
// no timeout, because the host gives up on a machine that hangs.
func openPort(number int) (*os.File, error) {
	for ; ; time.Sleep(2 * time.Millisecond) {
		if names, _ := filepath.Glob("/dev/vport*p" + strconv.Itoa(number)); len(names) > 0 {
			if port, err := os.OpenFile(names[0], os.O_RDWR, 0); !errors.Is(err, unix.EBUSY) && !errors.Is(err, unix.ENXIO) {
				return port, err
			}
		}
	}
}
