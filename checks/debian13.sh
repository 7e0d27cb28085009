#!/usr/bin/env bash
# Unpacks packages of Debian 13, with all that they need, into a folder. Nothing is installed.
# Usage: debian13.sh FOLDER ARCHITECTURE PACKAGE...
set -euo pipefail
folder=$(realpath -m "$1") architecture=$2
shift 2
[ -e "$folder/unpacked" ] && exit
apt=$folder/apt
mkdir -p "$apt"/{lists,archives}/partial "$apt/none"
touch "$apt/status"
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | head -1)
echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" > "$apt/sources.list"
options=(
    -qq -o "Dir::Etc::SourceList=$apt/sources.list" -o "Dir::Etc::SourceParts=$apt/none" -o "Dir::State::Lists=$apt/lists"
    -o "Dir::State::Status=$apt/status" -o "Dir::Cache=$apt" -o "Dir::Cache::Archives=$apt/archives"
    -o "APT::Architecture=$architecture" -o "APT::Architectures=$architecture" -o Debug::NoLocking=1
    -o APT::Update::Post-Invoke::=true -o APT::Sandbox::User="$(id -un)"
)
apt-get "${options[@]}" update
apt-get "${options[@]}" install --download-only --no-install-recommends -y "$@"
for package in "$apt"/archives/*.deb; do dpkg-deb -x "$package" "$folder"; done
for name in bin lib lib64; do [ -e "$folder/$name" ] || ln -s "usr/$name" "$folder/$name"; done
rm -r "$apt"
touch "$folder/unpacked"
