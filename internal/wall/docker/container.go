package docker

import (
	"path"
	"strconv"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/cgroup"
	"github.com/paddock-sandbox/paddock/internal/engine"
	"github.com/paddock-sandbox/paddock/internal/guest"
	"github.com/paddock-sandbox/paddock/internal/wall"
)

// The labels of every container.
const (
	sandboxLabel   = "paddock.sandbox"
	workspaceLabel = "paddock.workspace"
)

// guestThreads is added to a limit on processes. The guest starts that many at once, and so needs none when they have run out.
const guestThreads = 16

// container leaves nothing to the image but its files, and nothing that matters to the engine's defaults.
func (e *enclosure) container(site wall.Site) engine.Container {
	c := engine.Container{
		Image: e.image.ID, User: "0:0", WorkingDir: "/",
		Entrypoint: e.stage.program,
		Labels:     map[string]string{sandboxLabel: site.Box.ID.String(), workspaceLabel: site.Spec.Workspace},
		OpenStdin:  true, StdinOnce: true, AttachStdin: true, AttachStdout: true, AttachStderr: true,
		HostConfig: engine.HostConfig{
			NetworkMode: "none", IpcMode: "private", CgroupnsMode: "private",
			// With ids of the engine's own choice, the guest could not own the user's files.
			UsernsMode: "host",
			CapDrop:    []string{"ALL"},
			CapAdd:     []string{"SYS_ADMIN", "NET_ADMIN", "NET_BIND_SERVICE", "DAC_OVERRIDE", "SETUID", "SETGID", "SETPCAP"},
			// The engine's profiles forbid the guest's mounts. It confines the commands itself, in a /proc of its own.
			// It also sets no_new_privs for them, with which Docker from the snap could not start the guest at all.
			SecurityOpt: []string{"seccomp=unconfined", "apparmor=unconfined", "label=disable"},
			MaskedPaths: []string{}, ReadonlyPaths: []string{},
			Mounts: e.stage.mounts(), Tmpfs: map[string]string{},
			AutoRemove: true,
		},
	}
	c.Healthcheck.Test = []string{"NONE"}
	// The output is the link: every byte of the commands' traffic.
	c.HostConfig.LogConfig.Type = "none"
	empty := "size=4k"
	if e.client.Podman {
		empty += ",notmpcopyup"
		c.HostConfig.SecurityOpt = append(c.HostConfig.SecurityOpt, "unmask=ALL")
	}
	// The image's variables are for the commands, which get them over the link.
	for _, entry := range e.image.Config.Env {
		if name, _, _ := strings.Cut(entry, "="); name != "" && name != "GOMAXPROCS" {
			c.Env = append(c.Env, name+"=")
		}
	}
	c.Env = append(c.Env, "GOMAXPROCS=2")
	// This keeps the engine from making a volume. The guest takes the image without what is mounted on it.
	for dir := range e.image.Config.Volumes {
		if dir = path.Join("/", dir); dir != "/" {
			c.HostConfig.Tmpfs[dir] = empty
		}
	}

	if e.limits.PIDs > 0 {
		c.HostConfig.PidsLimit = int64(e.asked().PIDs)
	}
	if e.limits.CPUs > 0 {
		c.HostConfig.CPUQuota, c.HostConfig.CPUPeriod = cgroup.Quota(e.limits.CPUs)
	}
	c.HostConfig.Memory, c.HostConfig.MemorySwap = e.limits.Memory, e.limits.Memory
	proof, _ := e.stage.place(e.claim.path())
	c.Cmd = []string{guest.Name, roleName, e.stage.dir, proof, strconv.FormatBool(e.limits.PIDs > 0)}
	return c
}
