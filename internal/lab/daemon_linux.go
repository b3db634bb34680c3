package lab

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	cgroupDir   = "/sys/fs/cgroup"
	groupPrefix = "paddock-lab-"
	// daemonDir is on a file system that the users share with the daemons, which /run is not.
	daemonDir = "/var/tmp/lab-daemons"
)

// seclusion is process 1 of a daemon's namespaces. Its arguments are a script and the control groups.
// Whatever a daemon would change on the machine is its own or read-only, and its groups look like the topmost ones.
const seclusion = `
script=$1; shift
mount -t proc proc /proc
for dir in /run /var/lib /etc/docker /etc/cni; do [ ! -d $dir ] || mount -t tmpfs -o mode=755 tmpfs $dir; done
mkdir /run/lock /run/cgroup
mount -t tmpfs -o mode=755 tmpfs /run/cgroup
for group; do
	echo 0 >$group/cgroup.procs
	place=/run/cgroup/$(stat -c %m $group | cut -d/ -f5)
	mkdir -p $place
	mount --bind $group $place
done
find /sys/fs/cgroup -maxdepth 1 -type l -exec cp -P {} /run/cgroup ';'
umount -l /sys/fs/cgroup
mount --move /run/cgroup /sys/fs/cgroup
if [ -e /sys/fs/cgroup/cgroup.controllers ]; then
	mkdir /sys/fs/cgroup/daemon
	leaf='echo 0 >/sys/fs/cgroup/daemon/cgroup.procs; sed "s/[a-z]\+/+&/g" /sys/fs/cgroup/cgroup.controllers >/sys/fs/cgroup/cgroup.subtree_control;'
fi
for dir in /proc/sys/kernel /proc/sys/vm /proc/sys/fs; do mount --bind -o ro $dir $dir; done
mount -o remount,bind,ro /
ip link set lo up
exec unshare --cgroup sh -ec "$leaf $script & wait"
`

// A daemon is a server that runs as root. It sees the users' homes and /tmp, and has no network but its own loopback.
type daemon struct {
	dir    string
	cmd    *exec.Cmd
	ended  chan struct{}
	groups []string
}

// startDaemon runs a shell command in a new directory, which is $PWD, until ready holds for that directory.
func startDaemon(command string, ready func(dir string) bool) (_ *daemon, err error) {
	if os.Getuid() != 0 {
		return nil, errors.New("only root can start a daemon in the lab")
	}
	d := &daemon{ended: make(chan struct{})}
	if err := os.MkdirAll(daemonDir, 0o755); err != nil {
		return nil, err
	}
	if d.dir, err = os.MkdirTemp(daemonDir, ""); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			d.stop()
		}
	}()
	log, err := os.Create(d.dir + "/log")
	if err != nil {
		return nil, err
	}
	defer log.Close()
	if err := errors.Join(os.Chmod(d.dir, 0o755), d.makeGroups()); err != nil {
		return nil, err
	}
	cmd := exec.Command("/bin/sh", append([]string{"-ec", seclusion, "sh", command}, d.groups...)...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = d.dir, []string{"PATH=/usr/sbin:/usr/bin:/sbin:/bin", "HOME=" + d.dir}, log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Cloneflags: unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET | unix.CLONE_NEWUTS}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	d.cmd = cmd
	go func() {
		defer close(d.ended)
		_ = cmd.Wait() // it ends by being killed, or its log says why
	}()
	poll(func() bool { return State(cmd.Process.Pid) == "" || ready(d.dir) })
	if !ready(d.dir) {
		said, _ := os.ReadFile(log.Name())
		return nil, fmt.Errorf("%.20q did not come up:\n%s", command, said[max(0, len(said)-2000):])
	}
	return d, nil
}

// makeGroups makes a child of this process's control group in each hierarchy.
func (d *daemon) makeGroups() error {
	own, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return err
	}
	name := fmt.Sprint(groupPrefix, time.Now().UnixNano())
	for line := range strings.Lines(string(own)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		hierarchy := strings.TrimPrefix(fields[1], "name=")
		if _, err := os.Stat(cgroupDir + "/unified"); err == nil && hierarchy == "" {
			hierarchy = "unified"
		}
		parent := filepath.Join(cgroupDir, hierarchy, fields[2])
		// A lab that was killed could not remove its groups.
		others, _ := filepath.Glob(parent + "/" + groupPrefix + "*")
		for _, other := range others {
			if filepath.Base(other) < fmt.Sprint(groupPrefix, time.Now().Add(-time.Hour).UnixNano()) {
				removeGroup(other)
			}
		}
		group := filepath.Join(parent, name)
		if err := os.Mkdir(group, 0o755); err != nil {
			return err
		}
		d.groups = append(d.groups, group)
		for _, setting := range []string{"/cpuset.cpus", "/cpuset.mems"} {
			if value, err := os.ReadFile(parent + setting); err == nil && hierarchy == "cpuset" {
				if err := os.WriteFile(group+setting, value, 0); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// removeGroup removes a group and those below it, and reports whether it is gone.
func removeGroup(group string) bool {
	var dirs []string
	_ = filepath.WalkDir(group, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			dirs = append(dirs, path)
		}
		return nil
	})
	for _, dir := range slices.Backward(dirs) {
		if unix.Rmdir(dir) != nil {
			return false
		}
	}
	return true
}

func (d *daemon) stop() {
	if d.cmd != nil {
		_ = d.cmd.Process.Kill() // it may have ended
		<-d.ended
	}
	for _, group := range d.groups {
		poll(func() bool { return removeGroup(group) })
	}
	os.RemoveAll(d.dir)
}
