# Reboots the nodes one at a time. It stops at the first that is not protected, does not drain, or does not come back.
#
#   ansible-playbook -i INVENTORY reboot.yaml
#
# drainhold_hosts    the nodes (all)
# drainhold_serial   how many go down at once (1)
# drainhold_timeout  the seconds that a node may take to boot, and again to be restored (600)
- name: Reboot the nodes in turn
  hosts: "{{ drainhold_hosts | default('all') }}"
  serial: "{{ drainhold_serial | default(1) }}"
  any_errors_fatal: true
  become: true
  gather_facts: false
  vars:
    patience: "{{ drainhold_timeout | default(600) }}"

  tasks:
    - name: Check that the node is protected
      ansible.builtin.command: drainhold check
      changed_when: false
      check_mode: false

    - name: Read the budget
      ansible.builtin.command: drainhold validate --json
      register: validated
      changed_when: false
      check_mode: false

    # Ansible's clock runs during the drain too. Its own `shutdown -r 0` would lock out logins for as long.
    - name: Reboot
      ansible.builtin.reboot:
        reboot_command: systemctl reboot
        reboot_timeout: "{{ (validated.stdout | from_json).settings.budget | int + patience | int }}"

    - name: Wait until the node is back in service
      ansible.builtin.command: drainhold wait-restored --timeout {{ patience | int }}s
      changed_when: false

    - name: Check that it was drained
      ansible.builtin.command: drainhold report --json
      register: report
      changed_when: false
      failed_when: (report.stdout | from_json).outcome != 'drained'
      when: not ansible_check_mode
