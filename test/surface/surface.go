// Package surface keeps RoQ's promises. The files in listings/ hold, one a line, the exported Go
// names, the commands and flags, the JSON fields, the HTTP routes and the metrics. Tests named
// TestSurface... describe the code in the same lines, and [Check] compares the two.
//
// "make surface" adds new lines. Nothing removes one, so a break takes an edit by hand.
package surface

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "add new lines to the listings in test/surface")

// Check fails the test unless lines, in any order, are those of the listing of that name.
func Check(t *testing.T, listing string, lines []string) {
	t.Helper()
	goMod, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		t.Fatalf("finding the checkout: %v", err)
	}
	path := filepath.Join(filepath.Dir(string(goMod)), "test", "surface", "listings", listing+".txt")
	if err := compare(path, lines, *update); err != nil {
		t.Error(err)
	}
}

// compare reports the lines that only the file or only actual has. With add, it puts the latter
// in the file instead.
func compare(path string, actual []string, add bool) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	promised := sorted(strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' || r == '\r' }))
	actual = sorted(actual)

	var broken, unlisted error
	if gone := without(promised, actual); len(gone) > 0 {
		broken = fmt.Errorf("this is a break: %s promises these, and they have gone or changed. Bring them back:\n\t%s",
			path, strings.Join(gone, "\n\t"))
	}
	switch added := without(actual, promised); {
	case len(added) == 0:
	case add:
		all := sorted(slices.Concat(promised, added))
		unlisted = os.WriteFile(path, []byte(strings.Join(all, "\n")+"\n"), 0o644)
	default:
		unlisted = fmt.Errorf("these are not in %s. To promise them for good, run 'make surface':\n\t%s", path, strings.Join(added, "\n\t"))
	}
	return errors.Join(broken, unlisted)
}

func sorted(lines []string) []string { return slices.Compact(slices.Sorted(slices.Values(lines))) }

// without returns the lines that are not among others, which are sorted.
func without(lines, others []string) []string {
	return slices.DeleteFunc(slices.Clone(lines), func(line string) bool {
		_, found := slices.BinarySearch(others, line)
		return found
	})
}
