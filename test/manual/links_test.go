// Package manual_test checks that whatever points into the manual finds its target.
package manual_test

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const root = "../.."

var (
	codeBlock   = regexp.MustCompile("(?ms)^```.*?^```")
	link        = regexp.MustCompile(`\]\(([^):\s]+)\)`) // a colon would make it a URL
	heading     = regexp.MustCompile(`(?m)^#+ (.+)$`)
	notInAnchor = regexp.MustCompile(`[^\pL\pN _-]`)
	mention     = regexp.MustCompile(`docs/[\w-]+\.md(#[\w-]+)?`)
)

func TestLinksResolve(t *testing.T) {
	t.Parallel()
	pages := files(t, ".md")
	if !slices.Contains(pages, "README.md") {
		t.Fatalf("found only %v", pages)
	}
	for _, page := range pages {
		for _, match := range link.FindAllStringSubmatch(prose(t, page), -1) {
			target := path.Join(path.Dir(page), match[1])
			if strings.HasPrefix(match[1], "#") {
				target = page + match[1]
			}
			check(t, page, target)
		}
	}
}

func TestPagesNamedInCodeExist(t *testing.T) {
	t.Parallel()
	for _, file := range files(t, ".go", ".py", ".sh", ".toml", ".yaml", ".yml") {
		for _, target := range mention.FindAllString(read(t, file), -1) {
			check(t, file, target)
		}
	}
}

func check(t *testing.T, from, target string) {
	t.Helper()
	file, anchor, _ := strings.Cut(target, "#")
	if _, err := os.Stat(path.Join(root, file)); err != nil {
		t.Errorf("%s points to %s: %v", from, target, err)
	} else if anchor != "" && !slices.Contains(anchors(t, file), anchor) {
		t.Errorf("%s points to %s, but that page has no such heading", from, target)
	}
}

// anchors names a page's headings as GitHub does.
func anchors(t *testing.T, page string) []string {
	t.Helper()
	var names []string
	for _, match := range heading.FindAllStringSubmatch(prose(t, page), -1) {
		words := notInAnchor.ReplaceAllString(strings.ToLower(match[1]), "")
		names = append(names, strings.ReplaceAll(words, " ", "-"))
	}
	return names
}

// files lists the repository's files with those extensions, leaving out tools and build output.
func files(t *testing.T, extensions ...string) []string {
	t.Helper()
	var names []string
	err := fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error {
		if slices.Contains([]string{".git", ".mypy_cache", ".tools", "dist"}, name) && entry.IsDir() {
			return fs.SkipDir
		}
		if slices.Contains(extensions, path.Ext(name)) {
			names = append(names, name)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return names
}

func prose(t *testing.T, page string) string {
	t.Helper()
	return codeBlock.ReplaceAllString(read(t, page), "")
}

func read(t *testing.T, file string) string {
	t.Helper()
	text, err := os.ReadFile(path.Join(root, file))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}
