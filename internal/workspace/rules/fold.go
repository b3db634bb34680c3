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
		isTrailing := (c == '.' || c == ' ') && (i+1 == len(path) || path[i+1] == '/')
		needed = needed || c == ':' || isTrailing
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

// wasTrimmed reports whether the two folded forms differ, so that both must be checked.
func (s spellings) wasTrimmed() bool { return len(s.caseFolded) != len(s.folded) }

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
	fits := len(first) <= 8 && len(ext) <= 3
	isNumbered := number != "" && strings.Trim(number, "0123456789") == ""
	return stem, ext, fits && stem != "" && isNumbered
}

// mayBeShortNameOf reports whether name could be the NTFS short name of a name that the folded pattern matches.
// NTFS gives a long name a second one: up to six of its characters, a tilde and a number, and three characters of its
// extension. So vscode~1 opens .vscode, and must be guarded like it.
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
	// A short name leaves out dots and spaces, and has an underscore for each character that it may not hold.
	long = strings.NewReplacer(".", "", " ", "", "+", "_", ",", "_", ";", "_", "=", "_").Replace(long)
	wildcardAt := strings.IndexAny(long, wildcards)
	if wildcardAt >= 0 {
		long = long[:wildcardAt]
	}
	// NTFS cuts a stem only to make it fit, so a stem with room to spare must be the whole of the long name.
	isFullLength := len(name)-len(ext) >= 8
	abbreviates := stem == long || isFullLength && strings.HasPrefix(long, stem)
	fillsWildcard := (wildcardAt >= 0 || anyExt) && strings.HasPrefix(stem, long)
	return abbreviates || fillsWildcard || isHashedStemOf(stem, long)
}

// isHashedStemOf recognises the stem that NTFS uses once a few names have the same start: up to two characters of the
// long name, and four hexadecimal digits of a hash.
func isHashedStemOf(stem, long string) bool {
	hashAt := len(stem) - 4
	if hashAt < 0 || hashAt > 2 {
		return false
	}
	return strings.Trim(stem[hashAt:], "0123456789abcdef") == "" && strings.HasPrefix(long, stem[:hashAt])
}
