package kernel

import (
	"bytes"
	"errors"
	"io"
	"runtime"
	"strings"
)

const elfMagic = "\x7fELF\x02\x01" // 64 bits, little-endian

// An image is a kernel in the form that starts soonest.
type image struct {
	content []byte
	release string
}

// raw is a file from outside. What lies past its end reads as nothing, so no offset in it needs a check.
type raw []byte

func (r raw) slice(at, size uint64) raw {
	if length := uint64(len(r)); at <= length && size <= length-at {
		return r[at : at+size]
	}
	return nil
}

func (r raw) from(at uint64) raw { return r[min(at, uint64(len(r))):] }

func (r raw) has(at uint64, magic string) bool { return bytes.HasPrefix(r.from(at), []byte(magic)) }

// number reads a little-endian integer.
func (r raw) number(at, size uint64) (n uint64) {
	for i, b := range r.slice(at, size) {
		n |= uint64(b) << (8 * i)
	}
	return n
}

func readImage(content raw) (kernel image, err error) {
	if content.has(4, "zimg") { // wrapped in an EFI program that unpacks it
		content = content.slice(content.number(8, 4), content.number(12, 4))
	}
	if content, err = expand(content, maxKernel); err != nil {
		return image{}, err
	}
	arch := "amd64"
	switch {
	case content.has(0x202, "HdrS"):
		kernel = image{content, firstWord(content.from(0x200 + content.number(0x20e, 2)))}
		// Unpacking itself takes an emulated kernel longer than the rest of its boot.
		if elf := unpackBzImage(content); hasDirectEntry(elf) {
			kernel.content = elf
		}
	case content.has(0, elfMagic) && !hasDirectEntry(content):
		return image{}, errors.New("it is an ELF file, but not a kernel with CONFIG_PVH")
	case content.has(56, "ARM\x64"):
		arch = "arm64"
		fallthrough
	case content.has(0, elfMagic):
		kernel = image{content, banner(content)}
	default:
		return image{}, errors.New("it is neither a Linux kernel nor a Debian package")
	}
	if arch != runtime.GOARCH {
		return image{}, errors.New("the kernel is for " + arch + ", and this machine is " + runtime.GOARCH)
	} else if kernel.release == "" {
		return image{}, errors.New("the kernel does not say its version")
	}
	return kernel, nil
}

// unpackBzImage returns the ELF file in an x86 kernel, or nothing. See the kernel's Documentation/arch/x86/boot.rst.
func unpackBzImage(content raw) raw {
	payload := content.from((content.number(0x1f1, 1)+1)*512).slice(content.number(0x248, 4), content.number(0x24c, 4))
	if len(payload) < 4 {
		return nil
	}
	size := payload.number(uint64(len(payload)-4), 4)
	stream, err := decompress(bytes.NewReader(payload))
	if err != nil || size > maxKernel {
		return nil
	}
	elf, _ := io.ReadAll(io.LimitReader(stream, int64(size))) // some formats stumble over the size at the end
	if uint64(len(elf)) != size {
		return nil
	}
	return elf
}

// hasDirectEntry looks for the note that tells a hypervisor where to start an ELF kernel (PVH).
func hasDirectEntry(elf raw) bool {
	const noteSegment, entryNote, maxSegments = 4, 18, 64
	if !elf.has(0, elfMagic) {
		return false
	}
	for i := range min(elf.number(56, 2), maxSegments) {
		segment := elf.from(elf.number(32, 8)).from(i * elf.number(54, 2))
		if segment.number(0, 4) != noteSegment {
			continue
		}
		for notes := elf.slice(segment.number(8, 8), segment.number(32, 8)); len(notes) > 0; {
			if notes.number(8, 4) == entryNote && notes.has(12, "Xen\x00") {
				return true
			}
			notes = notes.from(12 + (notes.number(0, 4)+3)&^3 + (notes.number(4, 4)+3)&^3)
		}
	}
	return false
}

// section returns the content of the named section of an ELF file, or nothing.
func section(elf raw, name string) raw {
	header := func(i uint64) raw { return elf.from(elf.number(40, 8)).from(i * elf.number(58, 2)) }
	content := func(header raw) raw { return elf.slice(header.number(24, 8), header.number(32, 8)) }
	if !elf.has(0, elfMagic) {
		return nil
	}
	names := content(header(elf.number(62, 2)))
	for i := range elf.number(60, 2) {
		if names.has(header(i).number(0, 4), name+"\x00") {
			return content(header(i))
		}
	}
	return nil
}

func banner(content []byte) (release string) {
	for found := true; found && release == ""; release = firstWord(content) {
		_, content, found = bytes.Cut(content, []byte("Linux version "))
	}
	return release
}

// firstWord returns the release that content starts with, if it is fit to name a directory.
func firstWord(content []byte) string {
	word, _, _ := strings.Cut(string(content[:min(len(content), 65)]), " ")
	odd := func(r rune) bool { return r <= ' ' || r > '~' || r == '/' }
	if word == "" || word[0] < '0' || word[0] > '9' || strings.ContainsFunc(word, odd) {
		return ""
	}
	return word
}
