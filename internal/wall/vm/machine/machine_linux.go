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
	// maxLead is how far the clock may seem ahead of the host's before it is set back. A request can be that late.
	maxLead = 5 * time.Second
	// freeze is FIFREEZE, of ioctl_fs(2).
	freeze = 0xc0045877
)

// Main takes over the process if a kernel started it as a machine's first, or if that started it as the guest.
func Main() {
	var err error
	switch {
	case os.Getpid() != 1:
		return
	case os.Args[0] == guestName:
		err = serveGuest()
	case os.Args[0] == Self && os.Getenv(marker) != "":
		err = run()
	default:
		return
	}
	// The console shows this. The end of a machine's process 1 is the machine's.
	fmt.Fprintln(os.Stderr, "paddock:", err)
	if os.Args[0] == Self {
		_ = unix.Reboot(unix.LINUX_REBOOT_CMD_POWER_OFF)
	}
	os.Exit(1)
}

type machine struct {
	// marks has the guest start a link anew.
	marks *os.File
}

func run() error {
	if err := loadKernel(); err != nil {
		return err
	}
	port, err := openPort(ControlPort)
	if err != nil {
		return err
	}
	// A write waits until the port is connected, whereas a read would end.
	answers := json.NewEncoder(port)
	if err := answers.Encode(reply{Version: Version}); err != nil {
		return err
	}
	var m machine
	ended := make(chan error, 2)
	failure := m.start(ended)
	go func() {
		for lines := bufio.NewScanner(port); lines.Scan(); {
			var req request
			if json.Unmarshal(lines.Bytes(), &req) != nil {
				continue // it was cut when the machine was saved
			}
			r, err := reply{ID: req.Now, Version: Version}, failure
			if err == nil {
				r.Memory, err = m.perform(req)
			}
			if err != nil {
				r.Error, r.Hint = err.Error(), msg.Hint(err)
			}
			_ = answers.Encode(r) // the next read fails too
		}
		ended <- errors.New("the host has gone")
	}()
	err = <-ended
	_ = halt()
	return err
}

// start mounts all that the guest needs, and starts it.
func (m *machine) start(ended chan<- error) error {
	if err := mountAll(); err != nil {
		return err
	}
	// The kernel's own limit is too low for a build, or for the guest's many connections.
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
	m.marks = ours
	return nil
}

func (m *machine) perform(req request) (Memory, error) {
	if lead := time.Since(time.Unix(0, req.Now)); lead < 0 || lead > maxLead {
		if err := unix.ClockSettime(unix.CLOCK_REALTIME, new(unix.NsecToTimespec(req.Now))); err != nil {
			return Memory{}, fmt.Errorf("setting the clock: %w", err)
		}
	}
	switch req.Op {
	case opTick:
		return memory()
	case opLink:
		_, err := io.WriteString(m.marks, req.Mark+"\n")
		return Memory{}, err
	case opFlush:
		unix.Sync()
		return Memory{}, nil
	case opHalt:
		return Memory{}, halt()
	}
	return Memory{}, fmt.Errorf("unknown request %q", req.Op)
}

// halt freezes the disk, which empties its journal.
func halt() error {
	disk, err := os.Open(Disk)
	if err != nil {
		return err
	}
	defer disk.Close()
	return unix.IoctlSetInt(int(disk.Fd()), freeze, 0)
}

func memory() (Memory, error) {
	info, err := os.ReadFile("/proc/meminfo")
	if err != nil {
		return Memory{}, err
	}
	_, rest, _ := strings.Cut(string(info), "MemAvailable:")
	number, _, _ := strings.Cut(strings.TrimSpace(rest), " ")
	kib, err := strconv.ParseInt(number, 10, 64)
	return Memory{Available: kib << 10}, err
}

// openPort waits for a port to appear, or for its last user to let go. The host gives up on a machine that waits for ever.
func openPort(number int) (*os.File, error) {
	for ; ; time.Sleep(2 * time.Millisecond) {
		if names, _ := filepath.Glob("/dev/vport*p" + strconv.Itoa(number)); len(names) > 0 {
			if port, err := os.OpenFile(names[0], os.O_RDWR, 0); !errors.Is(err, unix.EBUSY) && !errors.Is(err, unix.ENXIO) {
				return port, err
			}
		}
	}
}
