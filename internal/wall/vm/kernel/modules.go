package kernel

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
)

// builtinList names the modules that are part of the kernel itself.
const builtinList = "modules.builtin"

var errNoModule = errors.New("the kernel lacks the module")

// A catalog reads files by name: modules, and builtinList. An empty one is for a kernel that comes alone.
type catalog map[string]func() ([]byte, error)

func catalogName(file string) (string, bool) {
	if file == builtinList {
		return file, true
	}
	name, packing, ok := strings.Cut(path.Base(file), ".ko")
	return canonical(name), ok && name != "" && slices.Contains([]string{"", ".gz", ".xz", ".zst"}, packing)
}

func canonical(name string) string { return strings.ReplaceAll(name, "-", "_") }

type module struct {
	name     string
	content  []byte
	optional bool
}

// An order is a list of modules in which each comes after those that it needs.
type order struct {
	catalog
	builtin map[string]bool
	list    []module
	size    int
}

// inOrder works from what each module says of itself, since a package has no modules.dep.
func (c catalog) inOrder(needed, optional []string) ([]module, error) {
	if len(c) == 0 {
		return nil, nil // all may be built in, and the boot will tell
	}
	o := order{catalog: c, builtin: map[string]bool{}}
	if read := c[builtinList]; read != nil {
		list, err := read()
		if err != nil {
			return nil, err
		}
		for line := range strings.FieldsSeq(string(list[:min(len(list), maxList)])) {
			name, _ := catalogName(line)
			o.builtin[name] = true
		}
	}
	for i, name := range slices.Concat(needed, optional) {
		mayLack := i >= len(needed)
		if err := o.add(canonical(name), mayLack, nil); err != nil && (!mayLack || !errors.Is(err, errNoModule)) {
			return nil, err
		}
	}
	return o.list, nil
}

// add lists a module, on which those in waiting depend.
func (o *order) add(name string, optional bool, waiting []string) error {
	const maxDepth = 16
	switch {
	case o.builtin[name] || slices.Contains(waiting, name) || slices.ContainsFunc(o.list, func(m module) bool { return m.name == name }):
		return nil
	case o.catalog[name] == nil:
		return fmt.Errorf("%w %s", errNoModule, name)
	case len(o.list) >= maxLoaded || len(waiting) > maxDepth || o.size > maxModule:
		return fmt.Errorf("the module %s needs too many others", name)
	}
	content, err := o.catalog[name]()
	if err == nil {
		content, err = expand(content, maxModule)
	}
	info := section(content, ".modinfo")
	if err != nil || info == nil {
		return errors.Join(fmt.Errorf("the module %s is damaged", name), err)
	}
	o.size += len(content)
	for _, other := range o.needs(string(info[:min(len(info), maxList)])) {
		if err := o.add(other, optional, append(waiting, name)); err != nil {
			return err
		}
	}
	o.list = append(o.list, module{name, content, optional})
	return nil
}

// needs lists what a module links against, and what it would otherwise ask modprobe for.
func (o *order) needs(info string) (names []string) {
	for field := range strings.SplitSeq(canonical(info), "\x00") {
		switch key, value, _ := strings.Cut(field, "="); key {
		case "depends":
			names = append(names, strings.FieldsFunc(value, func(r rune) bool { return r == ',' })...)
		case "softdep":
			before, _, _ := strings.Cut(value, "post:")
			for alias := range strings.FieldsSeq(before) {
				// These name a cipher or a checksum, which the generic module provides on any CPU.
				alias = strings.TrimPrefix(alias, "crypto_")
				names = append(names, slices.DeleteFunc([]string{alias, alias + "_generic"}, func(n string) bool { return o.catalog[n] == nil })...)
			}
		}
	}
	return names
}
