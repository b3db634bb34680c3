package sandbox

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"maps"
	"net/url"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
	"github.com/paddock-sandbox/paddock/internal/network/gateway"
	"github.com/paddock-sandbox/paddock/internal/state/audit"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

const (
	// maxAuto bounds the host's ports that a sandbox can take by listening.
	maxAuto = 32
	// autoPause is the least time between two of the guest's reports.
	autoPause = 100 * time.Millisecond
	// firstUnprivileged holds for root too: a lower port would lend a server the system's authority.
	firstUnprivileged = 1024
	// Spare ports lie above those that Linux hands out by itself.
	firstSpare, spareCount, spareTries = 61000, 4500, 64
)

// A Published is a forward that is open.
type Published struct {
	spec.Forward
	// Auto says that nobody asked for this very port.
	Auto bool
}

// ports keeps the bridges between the sandbox's loopback and the host's as they were last asked for.
type ports struct {
	in      *instance
	gateway *gateway.Gateway
	ctx     context.Context

	mu        sync.Mutex
	asked     *spec.Spec
	hostPorts map[uint16]*gateway.Bridge
	forwards  map[Published]*gateway.Bridge
	// reserved holds the host's ports that paddock itself connects to, some with a secret.
	reserved map[uint16]bool

	// agentCame holds from the first agent on. watching says that the guest is being asked for its servers.
	agentCame, auto, watching, toldFull bool
	// listening is the guest's word, and placed has the host's port that each of its ports was given last.
	listening []uint16
	placed    map[uint16]uint16
}

func newPorts(ctx context.Context, in *instance, g *gateway.Gateway) *ports {
	p := &ports{
		in: in, gateway: g, ctx: ctx, asked: &spec.Spec{},
		hostPorts: map[uint16]*gateway.Bridge{}, forwards: map[Published]*gateway.Bridge{}, reserved: map[uint16]bool{}, placed: map[uint16]uint16{},
	}
	for _, name := range []string{"HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY"} {
		for _, value := range []string{in.Host.Getenv(name), in.Host.Getenv(strings.ToLower(name))} {
			if _, rest, ok := strings.Cut(value, "://"); ok {
				value = rest
			}
			if proxy, err := url.Parse("//" + value); err == nil {
				p.reserve(proxy)
			}
		}
	}
	return p
}

func (p *ports) reserve(server *url.URL) {
	if port, err := strconv.ParseUint(server.Port(), 10, 16); err == nil {
		p.reserved[uint16(port)] = true
	}
}

// ApplyPorts gives the running sandbox the forwards and the host ports of s in place of its own. If it fails, it has those that it had.
func (l *Live) ApplyPorts(s *spec.Spec) error { return l.in.ports.apply(s) }

// Published lists the forwards, by their port inside.
func (l *Live) Published() []Published {
	p := l.in.ports
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.SortedFunc(maps.Keys(p.forwards), func(a, b Published) int {
		return (int(a.Guest)-int(b.Guest))<<16 + int(a.Host) - int(b.Host)
	})
}

func (p *ports) apply(s *spec.Spec) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	defer p.publishServers()
	for _, route := range s.Routes {
		p.reserve(route.Upstream)
	}
	if err := p.open(s); err != nil {
		return errors.Join(err, p.open(p.asked))
	}
	p.asked, p.agentCame = s, p.agentCame || s.Auto == spec.AutoByAgent
	p.auto = s.Auto == spec.AutoOn || p.agentCame && s.Auto != spec.AutoOff
	if p.auto && !p.watching {
		p.watching = true
		go p.watch()
	}
	return nil
}

// open closes what s does not ask for, and each automatic forward that is in its way, and then opens the rest.
func (p *ports) open(s *spec.Spec) error {
	for port, bridge := range p.hostPorts {
		if !slices.Contains(s.HostPorts, port) {
			bridge.Close()
			delete(p.hostPorts, port)
		}
	}
	for f, bridge := range p.forwards {
		if f.Auto && !p.mayTake(s, f.Host) || !f.Auto && !slices.Contains(s.Forwards, f.Forward) {
			bridge.Close()
			delete(p.forwards, f)
		}
	}
	for _, port := range s.HostPorts {
		if p.hostPorts[port] == nil {
			bridge, err := p.gateway.HostPort(p.ctx, p.in.client, port)
			if err != nil {
				return err
			}
			p.hostPorts[port] = bridge
		}
	}
	for _, f := range s.Forwards {
		if err := p.publish(Published{Forward: f}); err != nil {
			return err
		}
	}
	return nil
}

func (p *ports) publish(f Published) error {
	if p.forwards[f] != nil {
		return nil
	}
	bridge, err := p.gateway.Publish(p.ctx, p.in.client, f.Forward)
	if err == nil {
		p.forwards[f] = bridge
	}
	return err
}

// mayTake reports whether a port of the host's is one that an automatic forward can have, if it is free.
func (p *ports) mayTake(s *spec.Spec, port uint16) bool {
	return port >= firstUnprivileged && !p.reserved[port] && !slices.Contains(s.HostPorts, port) &&
		!slices.ContainsFunc(s.Forwards, func(f spec.Forward) bool { return f.Host == port })
}

// watch follows the guest's servers until the sandbox stops, or one changes while nobody wants them published.
func (p *ports) watch() {
	for known := []uint16(nil); ; time.Sleep(autoPause) {
		listening, err := p.in.client.AwaitPorts(p.ctx, known)
		if err != nil && !errors.Is(err, protocol.ErrLost) {
			p.in.Notify("no server is published by itself, so use -p: " + msg.Escape(err.Error()))
		}
		p.mu.Lock()
		p.listening, p.watching, known = listening, p.auto && err == nil, listening
		if !p.watching {
			p.listening = nil
		}
		p.publishServers()
		watching := p.watching
		p.mu.Unlock()
		if !watching {
			return
		}
	}
}

// publishServers gives a forward to each server that has none, and withdraws those whose server has gone.
func (p *ports) publishServers() {
	waiting := slices.DeleteFunc(slices.Clone(p.listening), func(port uint16) bool {
		return !p.auto || slices.ContainsFunc(p.asked.Forwards, func(f spec.Forward) bool { return f.Guest == port })
	})
	room := maxAuto
	for f, bridge := range p.forwards {
		switch i := slices.Index(waiting, f.Guest); {
		case !f.Auto:
		case i >= 0:
			waiting, room = slices.Delete(waiting, i, i+1), room-1
		case p.auto: // a server may stop listening and still serve those that it has let in
			bridge.Retire()
			delete(p.forwards, f)
		default:
			bridge.Close()
			delete(p.forwards, f)
		}
	}
	if len(waiting) > room && !p.toldFull {
		p.toldFull = true
		p.in.Notify(fmt.Sprintf("more than %d servers listen inside, and the others are not published; name the ports that you need with -p", maxAuto))
	}
	for _, port := range waiting[:min(len(waiting), room)] {
		p.place(port)
	}
}

// place tries the host's port that the server had last, then its own number, and then spare ones, which are the same at every start.
func (p *ports) place(guest uint16) {
	candidates := []uint16{p.placed[guest], guest}
	hash := fnv.New32a()
	fmt.Fprint(hash, p.in.Box.ID, guest)
	for i := range uint32(spareTries) {
		candidates = append(candidates, uint16(firstSpare+(hash.Sum32()%spareCount+i)%spareCount))
	}
	for _, host := range candidates {
		if !p.mayTake(p.asked, host) || CheckPort(host) != nil || p.publish(Published{spec.Forward{Host: host, Guest: guest}, true}) != nil {
			continue
		}
		if p.placed[guest] != host {
			p.in.log.Add(audit.RuleChange("publish", fmt.Sprintf("%d:%d", host, guest), "auto"))
			// Only a lasting sandbox has a status to look it up in.
			if host != guest && !p.in.lasting {
				p.in.Notify(fmt.Sprintf("port %d is published at localhost:%d", guest, host))
			}
		}
		p.placed[guest] = host
		return
	}
}

// close returns when no port can be opened any more.
func (p *ports) close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.auto = false
	return nil
}

// CheckPort fails if any program of the host's listens on a TCP port, at whichever address, or if the user may not.
// It binds and never listens, so nobody can connect meanwhile.
func CheckPort(port uint16) error {
	for family, address := range map[int]syscall.Sockaddr{
		syscall.AF_INET: &syscall.SockaddrInet4{Port: int(port)}, syscall.AF_INET6: &syscall.SockaddrInet6{Port: int(port)},
	} {
		if err := tryBind(family, address); err != nil && !errors.Is(err, syscall.EAFNOSUPPORT) {
			return err
		}
	}
	return nil
}

func tryBind(family int, address syscall.Sockaddr) error {
	// No child may inherit the socket.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fd, err := syscall.Socket(family, syscall.SOCK_STREAM, 0)
	if err != nil {
		return err
	}
	defer syscall.Close(fd)
	// On Linux this overlooks connections that are closing, and no listener. Elsewhere it would overlook those too.
	if runtime.GOOS == "linux" {
		if err := syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1); err != nil {
			return err
		}
	}
	return syscall.Bind(fd, address)
}
