#!/usr/bin/env bash
# Fills dist/ with an archive for each OS/ARCH named, a .deb for each Linux one, and their checksums.
# Run it through "make dist", which sets VERSION, LDFLAGS and NFPM.
set -euo pipefail
cd "$(dirname "$0")/.."
umask 022

readonly dist=$PWD/dist
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT

# A Debian version starts with a digit, and must grow from one commit to the next.
deb_version() {
	if [[ $VERSION == v[0-9]* ]]; then
		sed -E 's/^v//; s/-([0-9]+)-g/+\1.g/; s/-dirty$/+dirty/; s/-/~/g' <<<"$VERSION"
	else
		echo "0.0.0+$(git rev-list --count HEAD).${VERSION//-/.}"
	fi
}

# stage_shared fills a directory with what is the same on every platform.
stage_shared() {
	local dir=$1 program
	mkdir -p "$dir"/{man,completions/{bash,zsh,fish}}
	git ls-files -co --exclude-standard README.md docs deploy ':!deploy/*.go' ':!deploy/*.sh' ':!deploy/testdata' |
		tar -cf - -T - | tar -xf - -C "$dir" --no-same-owner
	go build -trimpath -ldflags "$LDFLAGS" -o "$stage/native/" ./cmd/...
	for program in roqd roqctl roqsql; do
		"$stage/native/$program" man | gzip -9n >"$dir/man/$program.1.gz"
		"$stage/native/$program" completion bash >"$dir/completions/bash/$program"
		"$stage/native/$program" completion zsh >"$dir/completions/zsh/_$program"
		"$stage/native/$program" completion fish >"$dir/completions/fish/$program.fish"
	done
}

mkdir -p "$dist"
rm -f "$dist"/roq_* "$dist/SHA256SUMS"
stage_shared "$stage/shared"
DEB_VERSION=$(deb_version)
export DEB_VERSION

for platform; do
	os=${platform%/*} arch=${platform#*/}
	name=roq_${VERSION}_${os}_$arch
	cp -R "$stage/shared" "$stage/$name"
	GOOS=$os GOARCH=$arch go build -trimpath -ldflags "$LDFLAGS" -o "$stage/$name/" ./cmd/...
	tar -czf "$dist/$name.tar.gz" -C "$stage" --owner=0 --group=0 "$name"
	if [[ $os == linux ]]; then
		(cd "$stage/$name" && ARCH=$arch "$NFPM" package -f deploy/debian/nfpm.yaml -p deb -t "$dist")
	fi
done

cd "$dist"
shasum -a 256 roq_* | tee SHA256SUMS
