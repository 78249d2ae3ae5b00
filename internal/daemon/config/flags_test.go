package config

import (
	"io"
	"log/slog"
	"reflect"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/roq-go/roq/internal/daemon/settings"
)

func parse(args ...string) (settings.Options, error) {
	o := settings.Defaults()
	flags := pflag.NewFlagSet("roqd", pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	AddFlags(&o, flags)
	if err := flags.Parse(args); err != nil {
		return o, err
	}
	return o, o.Validate()
}

func TestEveryOptionSurvivesTheCommandLine(t *testing.T) {
	t.Parallel()
	want := settings.Options{
		Listen: "::", Advertise: "roq.test", GCM: "gcm.test", DataDir: "/a b", NoHost: true, Restore: "b.roq", RebuildAfter: 3e9, DiskReserve: 5,
		MovedFrom: "old.test", FoundAfter: 2e9, PortOffset: -10, LookupPort: 11, AdminPort: 12, TopologyPort: 13, HostPort: 14, PlainPorts: settings.PortRange{First: 20, Last: 29},
		StatPeriod: 1500e6, SlowSubscriber: settings.Drop, MaxConnections: 7,
		MaxMemory: 2 << 30, MaxMessage: 1<<20 + 1, MaxRequest: 1536, MaxPending: 1e6, MaxPendingTotal: 3 << 30, LogLevel: slog.LevelDebug,
		LogFormat: settings.LogJSON, HTTPPort: 15, GatewayPort: 16, HTTPHosts: "a,b", Pprof: true, Security: "bundle", Insecure: true,
	}
	if args, fields := want.Args(), reflect.TypeFor[settings.Options]().NumField(); len(args) != fields {
		t.Errorf("%d options have the %d flags %v", fields, len(args), args)
	}
	secured, open := want, want
	secured.Insecure, open.Security = false, "" // they exclude each other
	for _, want := range []settings.Options{secured, open} {
		if got, err := parse(want.Args()...); err != nil || got != want {
			t.Errorf("%v gives %+v, %v", want.Args(), got, err)
		}
	}
}

func TestBadSettings(t *testing.T) {
	t.Parallel()
	for arg, want := range map[string]string{
		"--listen=127.0.0.1:5000": "without a port",
		"--log-format=xml":        "want text or json",
		"--advertise=0.0.0.0":     "nobody can dial",
		"--advertise=a:1":         "without a port",
		"--gcm=,":                 "no GCM address",
		"--gcm=a,b,c,d,e,f,g,h":   "at most 7",
		"--rebuild-after=0":       "more than 0",
		"--port-offset=60000":     "moves --plain-ports from 7999 to 67999",
		"--port-offset=-5000":     "moves --lookup-port from 5000 to 0",
		"--port-offset=1e3":       "whole number",
		"--host-port=0":           "--host-port: 0 is no port",
		"--host-port=5003":        "--admin-port and --host-port are both 5003",
		"--plain-ports=6000":      "want a range",
		"--plain-ports=7000-6000": "lower port first",
		"--plain-ports=6000-6002": "no room",
		"--stat-period=0":         "at least 10ms",
		"--stat-period=60":        "want a duration",
		"--slow-subscriber=block": "want pace or drop",
		"--max-connections=0":     "at least 1",
		"--max-message=2GiB":      "want 1B to 1GiB",
		"--max-memory=256MiB":     "too small for --max-message 16MiB",
		"--max-memory=0":          "want more than 0",
		"--max-message=-1":        "want a size",
		"--max-message=1,5MB":     "want a size",
		"--max-pending=9EiB":      "want a size",
		"--max-request=10":        "want 1KiB to 1GiB",
		"--log-level=loud":        "want debug",
		"--no-host=perhaps":       "true or false",
	} {
		if _, err := parse(arg); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v; want %q", arg, err, want)
		}
	}
}
