#!/usr/bin/env bash
# Installs RoQ in each documented way, and sends a message through it. Needs root on Debian.
# Brokers run only in network namespaces made here, and files go to dist/ and a scratch directory.
set -euo pipefail
cd "$(dirname "$0")/.."
((EUID == 0)) || { echo "$0 makes network namespaces: run it as root" >&2; exit 2; }
unset "${!ROQ_@}"

readonly repo=$PWD module=github.com/roq-go/roq
scratch=$(mktemp -d)
readonly buildah=(buildah --root "$scratch/images" --runroot "$scratch/run" --storage-driver vfs)
export CGO_ENABLED=0 XDG_STATE_HOME=$scratch/state
namespaces=()

step() { printf -- '-- %s (at %d s)\n' "$1" "$SECONDS"; }
fail() { echo "FAILED: $1" >&2; exit 1; }

clean_up() {
	local status=$? name
	for name in "${namespaces[@]}"; do
		ip netns pids "$name" | xargs -r kill -KILL || true # some end by themselves meanwhile
		ip netns delete "$name"
	done
	wait
	((status == 0)) || tail -n 20 "$scratch"/*.log >&2 || true # there may be no log yet
	rm -rf "$scratch"
}
trap clean_up EXIT

new_namespace() {
	ip netns add "roq-$$-$1"
	namespaces+=("roq-$$-$1")
	inside "$1" ip link set lo up
}

# inside NAMESPACE COMMAND...
inside() { nsenter --net="/run/netns/roq-$$-$1" timeout 60 "${@:2}"; }

# start NAMESPACE COMMAND... runs a broker until the script ends.
start() { (inside "$@" || true) >"$scratch/$1.log" 2>&1 & }

# link A ADDRESS B ADDRESS joins two namespaces. Each end is named after the other side.
link() {
	inside "$1" ip link add "$3" type veth peer name "$1" netns "roq-$$-$3"
	inside "$1" ip address add "$2/24" dev "$3"
	inside "$3" ip address add "$4/24" dev "$1"
	inside "$1" ip link set "$3" up
	inside "$3" ip link set "$1" up
}

eventually() {
	local deadline=$((SECONDS + 20))
	until "$@" >/dev/null 2>&1; do
		((SECONDS < deadline)) || fail "waited in vain for: $*"
		sleep 0.1
	done
}

# fetch NAMESPACE URL CURL_OPTION...
fetch() { inside "$1" curl -fsS --noproxy '*' --max-time 2 "${@:2}"; }

# expect_hello NAMESPACE ROQCTL... starts the subscriber that got_hello waits for.
expect_hello() {
	rm -f subscriber.log
	inside "$@" sub orders eu. --count 1 >received 2>subscriber.log &
	subscriber=$!
	eventually grep -q subscribed subscriber.log
}

got_hello() {
	wait "$subscriber"
	[[ $(<received) == hello ]] || fail "the subscriber printed '$(<received)', not 'hello'"
}

# quick_start NAMESPACE URL ROQCTL... runs the README's commands, once the broker is ready.
quick_start() {
	eventually fetch "$1" "$2/readyz"
	inside "$1" "${@:3}" queue create orders
	expect_hello "$1" "${@:3}"
	inside "$1" "${@:3}" pub orders eu.paris hello
	got_hello
}

check_deb() {
	local root=$scratch/root file
	make -s -C "$repo" dist PLATFORMS="linux/$(go env GOARCH)"
	(cd "$repo/dist" && sha256sum --check --quiet SHA256SUMS)
	tar -tzf "$repo"/dist/*.tar.gz --wildcards --no-wildcards-match-slash 'roq_*/roqsql' >/dev/null || fail "the archive lacks roqsql"
	mkdir -p "$root/var/lib/dpkg" "$root/etc"
	# The last option undoes the filters by which slim systems skip man pages.
	local dpkg=(dpkg --root="$root" --log=/dev/null --force-script-chrootless --path-include='*')
	"${dpkg[@]}" --install "$repo"/dist/*.deb
	for file in man/man1/roq{d,ctl,sql}.1.gz bash-completion/completions/roq{d,ctl} \
		zsh/vendor-completions/_roq{d,ctl} fish/vendor_completions.d/roq{d,ctl}.fish; do
		[[ -s $root/usr/share/$file ]] || fail "the .deb lacks /usr/share/$file"
	done
	cmp "$repo/deploy/roqd.service" "$root/lib/systemd/system/roqd.service"
	cmp "$repo/deploy/roq-worker@.service" "$root/lib/systemd/system/roq-worker@.service"
	cmp "$repo/deploy/worker.env" "$root/usr/share/roq/worker.env"
	grep -q ^roq: "$root/etc/passwd" || fail "the .deb does not make the user roq"
	grep -q ^roq-worker: "$root/etc/passwd" || fail "the .deb does not make the user roq-worker"

	"$root/usr/bin/roqsql" --version >/dev/null || fail "the .deb lacks roqsql"

	new_namespace deb
	start deb "$root/usr/bin/roqd" --config "$root/etc/roq/roqd.toml" --data-dir "$scratch/deb-data"
	quick_start deb http://127.0.0.1:5080 "$root/usr/bin/roqctl"

	cp "$root/usr/bin/roqctl" "$scratch/roqctl"
	"${dpkg[@]}" --purge roq
	[[ ! -e $root/usr/bin/roqd && ! -e $root/etc/roq ]] || fail "the purge left files behind"
}

check_go_install() {
	git clone -q "file://$repo" clone
	GOBIN=$scratch/gobin go install -C clone -trimpath ./cmd/... # -trimpath shares the build cache with make
	new_namespace source
	start source gobin/roqd
	quick_start source http://127.0.0.1:5080 gobin/roqctl
}

check_other_module() {
	cp -R "$repo/deploy/testdata/consumer" consumer
	go mod init -C consumer example.com/consumer
	go mod edit -C consumer -require "$module@v0.0.0" -replace "$module=../clone"
	go build -C consumer -trimpath -mod=mod
	[[ $(inside source consumer/consumer) == hello ]] || fail "the program did not get its message"
}

# The image runs with the flags, bundle and ports of the manual's "docker run" line. A machine at
# 10.0.0.1 forwards those ports to it as Docker does, and the client can reach nothing else.
check_image() {
	local line ports mount container
	line=$(grep '^docker run ' "$repo/docs/operations.md")
	ports=$(grep -oP -- '-p \K[0-9-]+' <<<"$line" | paste -sd,)
	mount=$(grep -oP -- '-v /etc/roq/security:\K\S+' <<<"$line")
	"$scratch/roqctl" security init secrets --hosts 10.0.0.1 >/dev/null
	install -o 65532 -m 400 -D -t bundle secrets/10.0.0.1/*
	local -x ROQ_CREDENTIALS=$scratch/secrets/admin.creds CURL_CA_BUNDLE=$scratch/secrets/ca.pem
	make -s -C "$repo" image ENGINE="${buildah[*]}"
	container=$("${buildah[@]}" from --pull-never roq)

	new_namespace container
	new_namespace machine
	new_namespace client
	link machine 172.17.0.1 container 172.17.0.2
	link machine 10.0.0.1 client 10.0.0.2
	inside container ip route add default via 172.17.0.1
	inside machine sh -c 'echo 1 >/proc/sys/net/ipv4/ip_forward'
	inside machine nft -f - <<-EOF
		table ip nat {
			chain publish {
				type nat hook prerouting priority dstnat
				ip daddr 10.0.0.1 tcp dport { $ports } dnat to 172.17.0.2
			}
			chain outbound {
				type nat hook postrouting priority srcnat
				ip saddr 172.17.0.2 masquerade
			}
		}
	EOF

	local run=("${buildah[@]}" run --isolation chroot --volume "$scratch/bundle:$mount" "$container" --)
	[[ $(inside container "${run[@]}" roqd --listen 0.0.0.0 --advertise 10.0.0.1 2>&1) == *--insecure* ]] ||
		fail "the image does not ask for --security or --insecure"
	# shellcheck disable=SC2086 # the flags are to be split
	start container "${run[@]}" roqd ${line#* roq }
	quick_start client https://10.0.0.1:5080 env ROQ_GCM=10.0.0.1 "$scratch/roqctl"
	fetch client https://10.0.0.1:5080/api/queues --user "admin:$(grep -oP '"secret": "\K\w+' "$ROQ_CREDENTIALS")" |
		grep -q orders || fail "the API does not list the queue"
	through_plain_ports
	inside container "${run[@]}" roqctl --credentials "${mount%:ro}" host list
	inside container "${run[@]}" roqsql --version >/dev/null || fail "the image lacks roqsql"
	[[ $(ip netns pids "roq-$$-container" | xargs ps -o uid=,comm= -p) =~ 65532\ +roqd ]] ||
		fail "roqd does not run as user 65532"
}

through_plain_ports() {
	expect_hello client "$scratch/roqctl" --gcm 10.0.0.1
	inside client /usr/bin/python3 -B "$repo/docs/examples/publish.py" 10.0.0.1 orders eu.paris <<<hello
	got_hello
}

cd "$scratch"
step "the .deb"
check_deb
step "go install, from a clone of the last commit"
check_go_install
step "a module that imports client"
check_other_module
step "the image, behind a port mapping"
check_image
step "every way to install works"
