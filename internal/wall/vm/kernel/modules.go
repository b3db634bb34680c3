package kernel

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
)

// builtinList is the file that lists the modules which are built into the kernel.
const builtinList = "modules.builtin"

var errNoModule = errors.New("the kernel lacks the module")

// A catalog maps the name of each module, and builtinList, to a function that reads the file. It is empty for a kernel
// that comes without modules.
type catalog map[string]func() ([]byte, error)

// catalogName returns a file's name in a catalog, and false if the file is neither a module nor builtinList.
func catalogName(file string) (string, bool) {
	if file == builtinList {
		return file, true
	}
	name, compression, ok := strings.Cut(path.Base(file), ".ko")
	return canonical(name), ok && name != "" && slices.Contains([]string{"", ".gz", ".xz", ".zst"}, compression)
}

// canonical returns a module's name as the kernel spells it, with underscores for dashes.
func canonical(name string) string { return strings.ReplaceAll(name, "-", "_") }

type module struct {
	name     string
	content  []byte
	optional bool
}

// A loadOrder builds a list of modules in which each module comes after its dependencies.
type loadOrder struct {
	catalog
	builtin map[string]bool
	list    []module
	size    int
}

// resolve returns the given modules and their dependencies, in the order in which to load them. It reads the
// dependencies from the modules themselves, because a package has no modules.dep.
func (c catalog) resolve(needed, optional []string) ([]module, error) {
	if len(c) == 0 {
		return nil, nil // The modules may all be built in. If they are not, the boot fails.
	}
	order := loadOrder{catalog: c, builtin: map[string]bool{}}
	if read := c[builtinList]; read != nil {
		list, err := read()
		if err != nil {
			return nil, err
		}
		for line := range strings.FieldsSeq(string(list[:min(len(list), maxList)])) {
			name, _ := catalogName(line)
			order.builtin[name] = true
		}
	}
	for i, name := range slices.Concat(needed, optional) {
		isOptional := i >= len(needed)
		err := order.add(canonical(name), isOptional, nil)
		if isOptional && errors.Is(err, errNoModule) {
			continue
		}
		if err != nil {
			return nil, err
		}
	}
	return order.list, nil
}

// add appends a module to the list, after its dependencies. dependents is the chain of modules that led to this one,
// and is used to detect cycles.
func (o *loadOrder) add(name string, optional bool, dependents []string) error {
	const maxDepth = 16
	listed := slices.ContainsFunc(o.list, func(m module) bool { return m.name == name })
	switch {
	case listed || o.builtin[name] || slices.Contains(dependents, name):
		return nil
	case o.catalog[name] == nil:
		return fmt.Errorf("%w %s", errNoModule, name)
	case len(o.list) >= maxLoaded || len(dependents) > maxDepth || o.size > maxModule:
		return fmt.Errorf("the module %s needs too many others", name)
	}
	content, err := o.catalog[name]()
	if err == nil {
		content, err = decompressBytes(content, maxModule)
	}
	info := section(content, ".modinfo")
	if err != nil || info == nil {
		return errors.Join(fmt.Errorf("the module %s is damaged", name), err)
	}
	o.size += len(content)
	for _, other := range o.dependencies(string(info[:min(len(info), maxList)])) {
		if err := o.add(other, optional, append(dependents, name)); err != nil {
			return err
		}
	}
	o.list = append(o.list, module{name, content, optional})
	return nil
}

// dependencies parses a module's .modinfo section. It returns the modules that the module links against, and those
// that it would otherwise ask modprobe to load.
func (o *loadOrder) dependencies(info string) (names []string) {
	for field := range strings.SplitSeq(canonical(info), "\x00") {
		switch key, value, _ := strings.Cut(field, "="); key {
		case "depends":
			names = append(names, strings.FieldsFunc(value, func(r rune) bool { return r == ',' })...)
		case "softdep":
			before, _, _ := strings.Cut(value, "post:")
			for alias := range strings.FieldsSeq(before) {
				// Soft dependencies name a cipher or a checksum, which the generic module provides on any CPU.
				alias = strings.TrimPrefix(alias, "crypto_")
				names = append(names, slices.DeleteFunc([]string{alias, alias + "_generic"}, func(n string) bool { return o.catalog[n] == nil })...)
			}
		}
	}
	return names
}
