package config

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/roq-go/roq/internal/daemon/settings"
)

var update = flag.Bool("update", false, "rewrite the table in docs/configuration.md")

func TestReferenceListsTheSettings(t *testing.T) {
	t.Parallel()
	const path, header = "../../../docs/configuration.md", "| Setting | Value | Default | Meaning |\n|---|---|---|---|\n"
	var want strings.Builder
	defaults := settings.Defaults()
	for _, s := range defaults.Settings() {
		value := strings.NewReplacer(settings.SwitchType, "true or false", "|", " or ").Replace(s.Value.Type())
		fmt.Fprintf(&want, "| `%s` | %s | `%s` | %s |\n", s.Name, value, asTOML(s.Value), strings.ReplaceAll(s.Usage, "<", `\<`))
	}
	page, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	before, rest, found := strings.Cut(string(page), header)
	table, after, _ := strings.Cut(rest, "\n\n")
	switch {
	case !found:
		t.Fatalf("%s lacks the header\n%s", path, header)
	case *update:
		if err := os.WriteFile(path, []byte(before+header+want.String()+"\n"+after), 0o600); err != nil {
			t.Fatal(err)
		}
	case table+"\n" != want.String():
		t.Fatalf("the table in %s is out of date: run go test ./internal/daemon/config -update", path)
	}
}
