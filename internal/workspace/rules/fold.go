package rules

import (
	"strings"
	"unicode"
	"unicode/utf8"
	"unsafe"

	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"
)

// Fold returns one spelling for all the names that APFS, HFS+, NTFS or a casefolded ext4 would take for the same.
// It evens out case and Unicode normalisation, and drops invisible code points, trailing dots and spaces, and the
// name of an NTFS stream. In a slash path it folds each name. The result is for comparing, and names no file.
func Fold(name string) string {
	return trimNames(foldCase(nil, name))
}

// A foldBuffer lets a caller fold a path of the usual length without an allocation.
type foldBuffer [256]byte

// foldCase is the part of [Fold] that removes no visible character. The result may point into scratch, which must not be
// written again while the result is in use.
func foldCase(scratch []byte, path string) string {
	hasUpper := false
	for i := range len(path) {
		c := path[i]
		if c >= utf8.RuneSelf {
			return foldUnicode(strings.Clone(path))
		}
		hasUpper = hasUpper || 'A' <= c && c <= 'Z'
	}
	if !hasUpper {
		return path
	}
	lower := append(scratch[:0], path...)
	for i, c := range lower {
		if 'A' <= c && c <= 'Z' {
			lower[i] = c + 'a' - 'A'
		}
	}
	return unsafe.String(&lower[0], len(lower))
}

func foldUnicode(path string) string {
	names := strings.Split(path, "/")
	for i, name := range names {
		// NTFS compares in upper case, which makes the dotless i equal to the usual one. Other file systems fold case.
		visible := strings.Map(func(r rune) rune {
			if unicode.In(r, unicode.Cf, unicode.Variation_Selector, unicode.Other_Default_Ignorable_Code_Point) {
				return -1
			}
			return r
		}, name)
		if visible != "" {
			names[i] = norm.NFC.String(cases.Fold().String(strings.ToUpper(norm.NFD.String(visible))))
		}
	}
	return strings.Join(names, "/")
}

// trimNames removes what NTFS ignores at the end of each name: dots, spaces and a stream name. A name that would become
// empty is kept.
func trimNames(path string) string {
	needed := false
	for i := range len(path) {
		c := path[i]
		needed = needed || c == ':' || (c == '.' || c == ' ') && (i+1 == len(path) || path[i+1] == '/')
	}
	if !needed {
		return path
	}
	names := strings.Split(strings.Clone(path), "/")
	for i, name := range names {
		name, _, _ = strings.Cut(name, ":")
		if name = strings.TrimRight(name, ". "); name != "" {
			names[i] = name
		}
	}
	return strings.Join(names, "/")
}

// spellings holds a path as it is and as it is compared. Both folded forms are needed: on NTFS "x.pem:y" is x.pem,
// while elsewhere "x:y.pem" ends in .pem. All three have the same number of names.
type spellings struct {
	exact, caseFolded, folded string
}

func spellingsOf(scratch *foldBuffer, path string) spellings {
	cased := foldCase(scratch[:], path)
	return spellings{path, cased, trimNames(cased)}
}

// IsGitName reports whether some file system takes name for .git.
func IsGitName(name string) bool {
	var scratch foldBuffer
	name, _, _ = strings.Cut(name, `\`)
	name = spellingsOf(&scratch, name).folded
	return name == ".git" || name == "git~1"
}

// cutShortName splits a folded name that has the form of an NTFS 8.3 short name, such as vscode~1 or mcp~1.jso.
func cutShortName(name string) (stem, ext string, ok bool) {
	if len(name) > len("12345678.123") || strings.IndexByte(name, '~') < 0 {
		return "", "", false
	}
	first, ext, _ := strings.Cut(name, ".")
	stem, number, _ := strings.Cut(first, "~")
	return stem, ext, len(first) <= 8 && len(ext) <= 3 && stem != "" && number != "" && strings.Trim(number, "0123456789") == ""
}

// mayBeShortNameOf reports whether name could be the NTFS short name of a name that the folded pattern matches.
func mayBeShortNameOf(name, pattern string) bool {
	stem, ext, ok := cutShortName(name)
	if !ok {
		return false
	}
	long, longExt := strings.TrimLeft(pattern, "."), ""
	if dot := strings.LastIndexByte(long, '.'); dot >= 0 {
		long, longExt = long[:dot], long[dot+1:]
	}
	anyExt := strings.HasSuffix(pattern, "*") || strings.ContainsAny(longExt, wildcards)
	if !anyExt && ext != longExt[:min(3, len(longExt))] {
		return false
	}
	long = strings.NewReplacer(".", "", " ", "", "+", "_", ",", "_", ";", "_", "=", "_").Replace(long)
	wild := strings.IndexAny(long, wildcards)
	if wild >= 0 {
		long = long[:wild]
	}
	// After a few names with the same start, NTFS keeps two letters and adds four digits of a hash.
	if hash := len(stem) - 4; hash >= 0 && hash <= 2 && strings.Trim(stem[hash:], "0123456789abcdef") == "" && strings.HasPrefix(long, stem[:hash]) {
		return true
	}
	isWhole := stem == long || len(name)-len(ext) >= 8
	return isWhole && strings.HasPrefix(long, stem) || (wild >= 0 || anyExt) && strings.HasPrefix(stem, long)
}
