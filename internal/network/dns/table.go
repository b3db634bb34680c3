package dns

import (
	"container/list"
	"encoding/binary"
	"net/netip"
	"sync"
)

const (
	// Stand-ins run from 198.18.1.0 to 198.19.255.254. The addresses below are the sandbox's own.
	firstStandIn = 198<<24 | 18<<16 | 1<<8
	standInCount = 1<<17 - 1<<8 - 1
	// maxNames bounds each of a Table's two lists. Both together are a quarter of the
	// addresses, so a forgotten address rests for a long time before another name gets it.
	maxNames = 16384
)

// Reserved reports whether a is in 198.18.0.0/15, where no address is a real one.
func Reserved(a netip.Addr) bool {
	return a.Is4() && a.As4()[0] == 198 && a.As4()[1]&0xfe == 18
}

// A Table pairs names with stand-in addresses. An address grants nothing: it only tells
// the name, which is judged at each connection. The zero Table is ready for use.
type Table struct {
	mu     sync.Mutex
	byName map[string]*entry
	byAddr map[netip.Addr]*entry
	// Each list has its latest name in front. A flood of look-ups churns only asked.
	asked, kept list.List
	cursor      uint32
}

type entry struct {
	name  string
	addr  netip.Addr
	list  *list.List
	place *list.Element
}

// Addr returns the stand-in for name.
func (t *Table) Addr(name string) netip.Addr {
	t.mu.Lock()
	defer t.mu.Unlock()
	if e, ok := t.byName[name]; ok {
		e.list.MoveToFront(e.place)
		return e.addr
	}
	if t.byName == nil {
		t.byName, t.byAddr = map[string]*entry{}, map[netip.Addr]*entry{}
	}
	e := &entry{name: name, addr: t.unused()}
	t.byName[name], t.byAddr[e.addr] = e, e
	t.push(&t.asked, e)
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

// Keep notes that name is in real use, so that a program which remembers its address is not cut off by a flood.
func (t *Table) Keep(name string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if e, ok := t.byName[name]; ok {
		e.list.Remove(e.place)
		t.push(&t.kept, e)
	}
}

// Known is what a Table has handed out.
type Known struct {
	Names map[netip.Addr]string `json:"names"`
	Next  uint32                `json:"next"`
}

// Known is for a sandbox whose programs outlast its gateway, and remember addresses.
func (t *Table) Known() Known {
	t.mu.Lock()
	defer t.mu.Unlock()
	k := Known{map[netip.Addr]string{}, t.cursor}
	for addr, e := range t.byAddr {
		k.Names[addr] = e.name
	}
	return k
}

// Restore has a new Table go on from there.
func (t *Table) Restore(k Known) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.byName, t.byAddr, t.cursor = map[string]*entry{}, map[netip.Addr]*entry{}, k.Next%standInCount
	for addr, name := range k.Names {
		if Reserved(addr) && t.byName[name] == nil {
			e := &entry{name: name, addr: addr}
			t.byName[name], t.byAddr[addr] = e, e
			t.push(&t.kept, e)
		}
	}
}

func (t *Table) push(l *list.List, e *entry) {
	e.list, e.place = l, l.PushFront(e)
	if l.Len() <= maxNames {
		return
	}
	if oldest, ok := l.Remove(l.Back()).(*entry); ok {
		delete(t.byName, oldest.name)
		delete(t.byAddr, oldest.addr)
	}
}

func (t *Table) unused() netip.Addr {
	for {
		var b [4]byte
		binary.BigEndian.PutUint32(b[:], firstStandIn+t.cursor)
		t.cursor = (t.cursor + 1) % standInCount
		if a := netip.AddrFrom4(b); t.byAddr[a] == nil {
			return a
		}
	}
}
