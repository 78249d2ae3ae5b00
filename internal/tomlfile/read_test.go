package tomlfile

import (
	"fmt"
	"strings"
	"testing"

	"github.com/pelletier/go-toml/v2"
	"golang.org/x/text/encoding/unicode"
)

func outline(v *Value) string {
	var items []string
	for _, item := range v.Items {
		items = append(items, outline(item))
	}
	if v.Kind == String || v.Kind == Bare {
		return fmt.Sprintf("%s@%d=%s", v.Key, v.Line, v.Text)
	}
	return fmt.Sprintf("%s@%d%s", v.Key, v.Line, items)
}

const sample = `# é
a.b = 1_000
[c."d.e"]
f = [
  "é", 0x10,
]
[c]
g = {h = 1e3, i.j = true}
`

func TestValuesKeepTheirLinesInEveryEncoding(t *testing.T) {
	t.Parallel()
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(sample)
	if err != nil {
		t.Fatal(err)
	}
	const want = "@1[a@2[b@2=1000] c@3[d.e@3[f@4[@4=é @4=16]] g@8[h@8=1000 i@8[j@8=true]]]]"
	for _, file := range []string{sample, "\ufeff" + sample, strings.ReplaceAll(sample, "\n", "\r\n"), utf16} {
		top, err := Read("f", strings.NewReader(file), int64(len(file)))
		if err != nil || outline(top) != want {
			t.Errorf("%q gives %+v, %v", file, top, err)
		}
	}
}

func TestBadFiles(t *testing.T) {
	t.Parallel()
	nested := func(depth int) string { return "a = " + strings.Repeat("[", depth) + strings.Repeat("]", depth) }
	for file, want := range map[string]string{
		"a = 1\n\na = 2":                       `f:3: "a" is given at line 1 already`,
		"[a]\n[b]\n[a]":                        `f:3: "a" is given at line 1 already`,
		"a = 1\n[a.b]":                         `f:2: "a" is given at line 1 already`,
		"a.b = 1\na = 2":                       `f:2: "a" is given at line 1 already`,
		"a = {b = 1, b = 2}":                   `f:1: "b" is given at line 1 already`,
		"\n[[a]]":                              "f:2: no section here has double brackets",
		"\n\na = 7d":                           "f:3: toml:",
		"\na =\u00a01\r\n":                     `in "a =\u00a01"`,
		"\na = ":                               "f:2: toml:",
		"\na = \"caf\xe9\"":                    "f:2: this line is not UTF-8",
		"# caf\xe9":                            "save it as UTF-8",
		"a = “b”":                              `unexpected character U+201C '“', in "a = “b”"; write straight quotes`,
		"[a.‘b’]":                              "unexpected character U+2018",
		"a = \"b”\n":                           "write straight quotes",
		"café = 1":                             "unexpected character U+00E9 'é'",
		"a = 1 €":                              "unexpected character U+20AC",
		` {"a": 1}`:                            "f looks like JSON",
		"a\x00=\x001\x00":                      "save it as UTF-8",
		nested(MaxDepth + 1):                   "f:1: tables and arrays may be nested only 16 deep",
		nested(20_000):                         "f:1: toml: arrays and inline tables are nested more than",
		strings.Repeat("a.", MaxDepth) + "a=1": "nested only 16 deep",
		strings.Repeat("#", 64<<10+1):          "f is larger than 64KiB",
	} {
		if _, err := Read("f", strings.NewReader(file), 64<<10); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60q gives %v; want %q", file, err, want)
		}
	}
	if _, err := Read("f", strings.NewReader(nested(MaxDepth)), 1<<10); err != nil {
		t.Error(err)
	}
}

// FuzzRead checks that a file is refused only if the library's decoder refuses it too, or for a stated limit.
func FuzzRead(f *testing.F) {
	f.Add(sample)
	f.Fuzz(func(t *testing.T, file string) {
		_, err := Read("f", strings.NewReader(file), 1<<20)
		if err == nil || strings.Contains(err.Error(), "nested only") || strings.Contains(err.Error(), "double brackets") {
			return
		}
		if toml.Unmarshal([]byte(file), new(map[string]any)) == nil {
			t.Errorf("a valid file gives %v", err)
		}
	})
}
