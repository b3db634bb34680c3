package kernel

import (
	"bytes"
	"errors"
	"io"
	"runtime"
	"strings"
)

// elfMagic starts a 64-bit little-endian ELF file.
const elfMagic = "\x7fELF\x02\x01"

// An image is a kernel, in the format that boots fastest.
type image struct {
	content []byte
	release string
}

// A blob is the content of an untrusted file. Its methods return nothing, or zero, for anything past the end, so
// callers need not check the offsets that they read from it.
type blob []byte

func (b blob) slice(at, size uint64) blob {
	if length := uint64(len(b)); at <= length && size <= length-at {
		return b[at : at+size]
	}
	return nil
}

func (b blob) from(at uint64) blob { return b[min(at, uint64(len(b))):] }

func (b blob) has(at uint64, magic string) bool { return bytes.HasPrefix(b.from(at), []byte(magic)) }

// uintAt reads a little-endian integer of size bytes.
func (b blob) uintAt(at, size uint64) (n uint64) {
	for i, value := range b.slice(at, size) {
		n |= uint64(value) << (8 * i)
	}
	return n
}

// readImage recognizes a kernel file, unpacks it as far as is useful, and finds its release. It fails if the kernel is
// for another architecture.
func readImage(content blob) (kernel image, err error) {
	// The kernel may be wrapped in an EFI program that would unpack it.
	if content.has(4, "zimg") {
		content = content.slice(content.uintAt(8, 4), content.uintAt(12, 4))
	}
	if content, err = decompressBytes(content, maxKernel); err != nil {
		return image{}, err
	}
	arch := "amd64"
	switch {
	case content.has(0x202, "HdrS"):
		kernel = image{content, parseRelease(content.from(0x200 + content.uintAt(0x20e, 2)))}
		// This is an x86 bzImage. It is unpacked here if possible, because under emulation a kernel takes longer to
		// unpack itself than for the rest of its boot.
		if elf := unpackBzImage(content); hasPVHEntry(elf) {
			kernel.content = elf
		}
	case content.has(0, elfMagic) && !hasPVHEntry(content):
		return image{}, errors.New("it is an ELF file, but not a kernel with CONFIG_PVH")
	case content.has(56, "ARM\x64"):
		arch = "arm64"
		fallthrough
	case content.has(0, elfMagic):
		kernel = image{content, releaseFromBanner(content)}
	default:
		return image{}, errors.New("it is neither a Linux kernel nor a Debian package")
	}
	if arch != runtime.GOARCH {
		return image{}, errors.New("the kernel is for " + arch + ", and this machine is " + runtime.GOARCH)
	}
	if kernel.release == "" {
		return image{}, errors.New("the kernel does not say its version")
	}
	return kernel, nil
}

// unpackBzImage returns the ELF file inside an x86 kernel, or nil if it cannot be unpacked. The kernel's
// Documentation/arch/x86/boot.rst describes the format.
func unpackBzImage(content blob) blob {
	// The header has the number of 512-byte setup sectors at 0x1f1. The offset of the payload from the end of those
	// sectors is at 0x248, and its length at 0x24c. The last four bytes of the payload are its unpacked size.
	payload := content.from((content.uintAt(0x1f1, 1)+1)*512).slice(content.uintAt(0x248, 4), content.uintAt(0x24c, 4))
	if len(payload) < 4 {
		return nil
	}
	size := payload.uintAt(uint64(len(payload)-4), 4)
	stream, err := decompress(bytes.NewReader(payload))
	if err != nil || size > maxKernel {
		return nil
	}
	// The error is ignored because some decompressors fail on the size that follows the stream.
	elf, _ := io.ReadAll(io.LimitReader(stream, int64(size)))
	if uint64(len(elf)) != size {
		return nil
	}
	return elf
}

// hasPVHEntry reports whether an ELF kernel has the PVH note, which tells a hypervisor where to start the kernel
// directly.
func hasPVHEntry(elf blob) bool {
	const noteSegment, entryNote, maxSegments = 4, 18, 64
	if !elf.has(0, elfMagic) {
		return false
	}
	// The ELF header has the offset of the program headers at byte 32, their size at 54 and their count at 56.
	for i := range min(elf.uintAt(56, 2), maxSegments) {
		segment := elf.from(elf.uintAt(32, 8)).from(i * elf.uintAt(54, 2))
		if segment.uintAt(0, 4) != noteSegment {
			continue
		}
		// A note has the size of its name, the size of its data and its type, and then the padded name and data.
		for notes := elf.slice(segment.uintAt(8, 8), segment.uintAt(32, 8)); len(notes) > 0; {
			if notes.uintAt(8, 4) == entryNote && notes.has(12, "Xen\x00") {
				return true
			}
			notes = notes.from(12 + (notes.uintAt(0, 4)+3)&^3 + (notes.uintAt(4, 4)+3)&^3)
		}
	}
	return false
}

// section returns the content of the named section of an ELF file, or nil if there is no such section.
func section(elf blob, name string) blob {
	// The ELF header has the offset of the section headers at byte 40, their size at 58, their count at 60, and the
	// index of the section that holds the names at 62. A section header has its offset at byte 24, and its size at 32.
	header := func(i uint64) blob { return elf.from(elf.uintAt(40, 8)).from(i * elf.uintAt(58, 2)) }
	content := func(header blob) blob { return elf.slice(header.uintAt(24, 8), header.uintAt(32, 8)) }
	if !elf.has(0, elfMagic) {
		return nil
	}
	names := content(header(elf.uintAt(62, 2)))
	for i := range elf.uintAt(60, 2) {
		if names.has(header(i).uintAt(0, 4), name+"\x00") {
			return content(header(i))
		}
	}
	return nil
}

// releaseFromBanner returns the release from the "Linux version" string in an uncompressed kernel, or "".
func releaseFromBanner(content []byte) (release string) {
	for found := true; found && release == ""; release = parseRelease(content) {
		_, content, found = bytes.Cut(content, []byte("Linux version "))
	}
	return release
}

// parseRelease returns the first word of content, if it looks like a release and is safe as the name of a directory.
// Otherwise it returns "".
func parseRelease(content []byte) string {
	word, _, _ := strings.Cut(string(content[:min(len(content), 65)]), " ")
	unsafeRune := func(r rune) bool { return r <= ' ' || r > '~' || r == '/' }
	if word == "" || word[0] < '0' || word[0] > '9' || strings.ContainsFunc(word, unsafeRune) {
		return ""
	}
	return word
}
