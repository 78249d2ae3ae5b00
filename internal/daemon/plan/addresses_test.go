package plan

import (
	"errors"
	"log/slog"
	"net/netip"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/roq-go/roq/internal/daemon/settings"
)

func TestChooseAdvertised(t *testing.T) {
	t.Parallel()
	for addresses, want := range map[string]string{ // the wildcard, then the machine's
		"0.0.0.0 127.0.0.1 169.254.0.9 10.0.0.2 fd00::2": "10.0.0.2",
		"0.0.0.0 10.0.0.2 10.0.0.2":                      "10.0.0.2",
		":: ::1 fe80::1 10.0.0.2 fd00::2":                "fd00::2",
		"0.0.0.0 172.17.0.1 10.0.0.2":                    "needs --advertise: say at which of [10.0.0.2 172.17.0.1]",
		"0.0.0.0 127.0.0.1 fd00::2":                      "needs --advertise: this machine has no address",
	} {
		var ips []netip.Addr
		for text := range strings.FieldsSeq(addresses) {
			ips = append(ips, netip.MustParseAddr(text))
		}
		got, err := chooseAdvertised(ips[0], ips[1:])
		refused := err != nil && strings.HasPrefix(want, "needs") && strings.Contains(err.Error(), want)
		if got.String() != want && !refused {
			t.Errorf("%s gives %v, %v; want %s", addresses, got, err, want)
		}
	}
}

func TestWhoRunsTheGCM(t *testing.T) {
	t.Parallel()
	for args, want := range map[string]bool{
		"":                                       true,
		"--gcm=127.0.0.1":                        true,
		"--gcm=localhost:5000":                   true,
		"--gcm=127.0.0.2":                        false,
		"--gcm=127.0.0.1:5001":                   false,
		"--gcm=127.0.0.1 --port-offset=100":      true,
		"--gcm=127.0.0.1:5100 --port-offset=100": true,
		"--gcm=127.0.0.1:5000 --port-offset=100": false,
		"--gcm=[0:0::1] --listen=::1":            true,
		"--gcm=ROQ.test --listen=0.0.0.0 --advertise=roq.test":  true,
		"--gcm=127.0.0.1 --listen=0.0.0.0 --advertise=roq.test": true,
	} {
		o, flags := settings.Defaults(), pflag.NewFlagSet("roqd", pflag.ContinueOnError)
		for _, s := range o.Settings() {
			flags.Var(s.Value, s.Name, s.Usage)
		}
		if err := errors.Join(flags.Parse(strings.Fields(args)), o.Validate()); err != nil {
			t.Fatal(err)
		}
		addrs, err := o.GCMAddresses()
		if got := isOwnGCM(o.Shifted(), addrs[0], slog.New(slog.DiscardHandler)); err != nil || got != want {
			t.Errorf("%q: own GCM = %v, %v; want %v", args, got, err, want)
		}
	}
}
