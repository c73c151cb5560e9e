# packaging/assemble stages the files, and defines the macros that rpm does not.
%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none
%global _rpmfilename %%{NAME}-%%{VERSION}-%%{RELEASE}.%%{ARCH}.rpm
%global _buildhost localhost
%global use_source_date_epoch_as_buildtime 1
%global clamp_mtime_to_source_date_epoch 1

Name:     drainhold
Version:  %{pkg_version}
Release:  %{pkg_release}
Summary:  %(head -n 1 packaging/description)
License:  Apache-2.0
Group:    System Environment/Daemons
Packager: %{maintainer}
Requires: systemd >= 239
# timeout and wall
Requires: coreutils, util-linux
Requires(post): coreutils, systemd
Requires(preun): coreutils, sed, systemd
Requires(postun): coreutils, systemd

%description
%(tail -n +2 packaging/description)

%install
cp -a %{work}/rpm/. %{buildroot}

%post -f %{work}/post

%preun -f %{work}/preun

%postun -f %{work}/postun

%files -f %{work}/files
%license /usr/share/licenses/drainhold/LICENSE

%changelog
* %{day} %{maintainer} - %{version}-%{release}
- Package version %{version}.
