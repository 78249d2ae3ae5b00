package pki

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/roq-go/roq/internal/security/auth"
)

const (
	maxDNSName = 253
	// maxCommonName is X.509's limit, which other CAs enforce.
	maxCommonName = 64
	localhost     = "localhost"
)

// label allows underscores, which the names of containers have.
var label = regexp.MustCompile(`^[a-z0-9]([a-z0-9_-]{0,61}[a-z0-9])?$`)

// host is a checked HOST or HOST:PORT.
type host struct {
	// name is as it was given, and names the bundle's directory.
	name string
	// machine is a DNS name or an IP address, in its one canonical spelling.
	machine string
	port    uint64
}

func parseHosts(names []string) ([]host, error) {
	var hosts []host
	for _, name := range names {
		h, err := parseHost(strings.TrimSpace(name))
		if err != nil {
			return nil, fmt.Errorf("invalid host %.80q: %w", name, err)
		}
		if slices.ContainsFunc(hosts, func(other host) bool { return other.machine == h.machine && other.port == h.port }) {
			return nil, fmt.Errorf("the host %s is given twice", h.name)
		}
		hosts = append(hosts, h)
	}
	return hosts, nil
}

func parseHost(name string) (host, error) {
	h := host{name: name, machine: strings.ToLower(name)}
	if slices.Contains([]string{auth.CAFile, auth.ClusterFile, caKeyFile, AdminFile}, h.machine) {
		return h, errors.New("a file beside the bundles has that name, so give the host's address instead")
	}
	if machine, port, err := net.SplitHostPort(h.machine); err == nil {
		h.port, err = strconv.ParseUint(port, 10, 16)
		if err != nil || h.port == 0 {
			return h, errors.New("a port is a number from 1 to 65535")
		}
		h.machine = machine
	} else if strings.HasPrefix(name, "[") && strings.HasSuffix(name, "]") && strings.Contains(name, ":") {
		h.machine = strings.TrimSuffix(h.machine[1:], "]")
	}
	switch ip, err := netip.ParseAddr(h.machine); {
	case err == nil && (ip.Zone() != "" || ip.IsUnspecified()):
		return h, errors.New("give the address at which others reach the host, without a zone")
	case err == nil:
		h.machine = ip.Unmap().String()
	case !isDNSName(h.machine):
		return h, errors.New("use a DNS name or an IP address, with or without :PORT")
	}
	return h, nil
}

// isDNSName allows no number as the last label, since that is a mistyped address.
func isDNSName(name string) bool {
	labels := strings.Split(name, ".")
	return len(name) <= maxDNSName && strings.Trim(labels[len(labels)-1], "0123456789") != "" &&
		!slices.ContainsFunc(labels, func(l string) bool { return !label.MatchString(l) })
}

// request returns the names of the host's certificate. RoQ verifies only the cluster's; the host's
// own is for browsers and curl.
func (h host) request(cluster string) *x509.CertificateRequest {
	request := &x509.CertificateRequest{
		Subject: pkix.Name{CommonName: h.name[:min(len(h.name), maxCommonName)]}, DNSNames: []string{cluster},
	}
	machines := []string{h.machine}
	if loopback := []string{localhost, "127.0.0.1"}; slices.Contains(loopback, h.machine) {
		machines = loopback
	}
	for _, machine := range machines {
		if ip := net.ParseIP(machine); ip != nil {
			request.IPAddresses = append(request.IPAddresses, ip)
		} else if machine != cluster {
			request.DNSNames = append(request.DNSNames, machine)
		}
	}
	return request
}
