package main

import (
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/cmd/roqctl/internal/bench"
	"github.com/roq-go/roq/internal/front/notation"
	"github.com/roq-go/roq/test/surface"
)

func TestSurfaceOfCommands(t *testing.T) {
	t.Parallel()
	root := new(app).rootCommand()
	root.InitDefaultCompletionCmd()
	surface.Check(t, "roqctl", surface.Commands(root))
}

// printedTypes has what each command prints under --json.
func printedTypes() map[string]any {
	change, host := changeReport{}, hostReport{}
	return map[string]any{
		"queue create": change, "queue set": change, "queue stop": change, "queue start": change, "queue remove": change,
		"queue list": []queueReport{}, "queue show": queueDetails{},
		"queue verify": client.Verification{}, "queue salvage": client.Verification{},
		"queue export": exportReport{}, "queue import": importReport{},
		"exchange add": change, "exchange remove": exchangeReport{},
		"scale set": client.Rules{}, "scale show": client.Rules{}, "scale clear": change,
		"host list": []client.Host{}, "host drain": host, "host resume": host, "host remove": host,
		"cluster status": client.ClusterStatus{},
		"gcm list":       []client.GCM{}, "gcm add": host, "gcm remove": host, "gcm backup": backupReport{},
		"group create": change, "group remove": change, "group list": []groupReport{}, "group show": groupReport{},
		"group dead list": []deadJobReport{}, "group dead retry": jobsChangeReport{}, "group dead purge": jobsChangeReport{},
		"group set": change, "group pause": change, "group resume": change, "group purge": jobsChangeReport{}, "group rewind": rewindReport{},
		"value set": change, "value remove": change, "value get": valueReport{}, "value list": []valueReport{},
		"security init": bundlesReport{}, "security add-host": bundlesReport{}, "security key": keyReport{},
		"user add": userReport{}, "user remove": userReport{}, "user list": []client.User{},
		"user set": rightsReport{}, "user rotate": rotationReport{}, "apply": applyReport{}, "dump": map[string]any{},
		"subscriber list": []client.NamedSubscriberStats{}, "subscriber rewind": subscriberChangeReport{}, "subscriber remove": subscriberChangeReport{},
		"queue purge": purgeReport{}, "show": notation.Message{}, "get": notation.Message{}, "forget": forgetReport{},
		"pub": publishReport{}, "sub": notation.Message{}, "work": attemptReport{}, "call": callReport{},
		"stats": statsSample{}, "events": client.Event{}, "topology": client.Topology{}, "top": snapshot{},
		"bench": bench.Result{}, "version": versionReport{}, "man": nil,
	}
}

func TestSurfaceOfJSON(t *testing.T) {
	t.Parallel()
	var lines []string
	var visit func(*cobra.Command)
	visit = func(cmd *cobra.Command) {
		for _, child := range cmd.Commands() {
			visit(child)
		}
		name := strings.TrimPrefix(cmd.CommandPath(), "roqctl ")
		value, known := printedTypes()[name]
		if !known && !cmd.HasSubCommands() {
			t.Errorf("add %q to printedTypes", name)
		}
		lines = append(lines, surface.JSON(name+":", value)...)
	}
	visit(new(app).rootCommand())
	surface.Check(t, "roqctl-json", lines)
}
