package daemon

import (
	"net/netip"
	"strings"
	"testing"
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
