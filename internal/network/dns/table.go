package dns

import (
	"container/list"
	"encoding/binary"
	"net/netip"
	"sync"
)

const (
	// Stand-ins run from 198.18.1.0 to 198.19.255.254. The lower addresses of the range are the sandbox's own.
	firstStandIn = 198<<24 | 18<<16 | 1<<8
	standInCount = 1<<17 - 1<<8 - 1
	// maxNames limits each of a Table's two lists. Together they use at most a quarter of the addresses, so an evicted
	// address stays unused for a long time before another name gets it.
	maxNames = 16384
)

// IsReserved reports whether a is in 198.18.0.0/15, the range that stand-ins come from. No real host has such an address.
func IsReserved(a netip.Addr) bool {
	return a.Is4() && a.As4()[0] == 198 && a.As4()[1]&0xfe == 18
}

// A Table maps between names and stand-in addresses. Having an address grants no access: it only identifies the name,
// which the gateway checks on every connection. The zero Table is ready for use.
type Table struct {
	mu     sync.Mutex
	byName map[string]*entry
	byAddr map[netip.Addr]*entry
	// Each list is ordered from most to least recently used. A flood of lookups only evicts names from queried.
	queried, inUse list.List
	cursor         uint32
}

type entry struct {
	name    string
	addr    netip.Addr
	list    *list.List
	element *list.Element
}

// Addr returns the stand-in address for name, and assigns one if the name is new.
func (t *Table) Addr(name string) netip.Addr {
	t.mu.Lock()
	defer t.mu.Unlock()
	if e, ok := t.byName[name]; ok {
		e.list.MoveToFront(e.element)
		return e.addr
	}
	if t.byName == nil {
		t.byName, t.byAddr = map[string]*entry{}, map[netip.Addr]*entry{}
	}
	e := &entry{name: name, addr: t.nextFreeAddr()}
	t.byName[name], t.byAddr[e.addr] = e, e
	t.push(&t.queried, e)
	return e.addr
}

// Name returns the name that a stands for.
func (t *Table) Name(a netip.Addr) (string, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	e, ok := t.byAddr[a]
	if !ok {
		return "", false
	}
	return e.name, true
}

// MarkInUse records that a connection was made to name. A flood of lookups then cannot evict the name, which would break a
// program that has cached its address.
func (t *Table) MarkInUse(name string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if e, ok := t.byName[name]; ok {
		e.list.Remove(e.element)
		t.push(&t.inUse, e)
	}
}

// Snapshot is a serializable copy of the addresses that a Table has assigned.
type Snapshot struct {
	Names map[netip.Addr]string `json:"names"`
	Next  uint32                `json:"next"`
}

// Snapshot returns the assigned addresses. It is needed when a sandbox's programs, which cache addresses, outlive their
// gateway.
func (t *Table) Snapshot() Snapshot {
	t.mu.Lock()
	defer t.mu.Unlock()
	saved := Snapshot{map[netip.Addr]string{}, t.cursor}
	for addr, e := range t.byAddr {
		saved.Names[addr] = e.name
	}
	return saved
}

// Restore loads the addresses of an earlier Table into a new one.
func (t *Table) Restore(saved Snapshot) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.byName, t.byAddr = map[string]*entry{}, map[netip.Addr]*entry{}
	t.cursor = saved.Next % standInCount
	for addr, name := range saved.Names {
		if IsReserved(addr) && t.byName[name] == nil {
			e := &entry{name: name, addr: addr}
			t.byName[name], t.byAddr[addr] = e, e
			t.push(&t.inUse, e)
		}
	}
}

// push puts e at the front of l, and evicts the oldest entry if l is over its limit.
func (t *Table) push(l *list.List, e *entry) {
	e.list, e.element = l, l.PushFront(e)
	if l.Len() <= maxNames {
		return
	}
	if oldest, ok := l.Remove(l.Back()).(*entry); ok {
		delete(t.byName, oldest.name)
		delete(t.byAddr, oldest.addr)
	}
}

func (t *Table) nextFreeAddr() netip.Addr {
	for {
		var b [4]byte
		binary.BigEndian.PutUint32(b[:], firstStandIn+t.cursor)
		t.cursor = (t.cursor + 1) % standInCount
		if a := netip.AddrFrom4(b); t.byAddr[a] == nil {
			return a
		}
	}
}
