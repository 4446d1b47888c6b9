# For Galaxy's user_preferences_extra_conf_path. A site that has such a file copies the `bursar` entry into it.
preferences:
  bursar:
    description: Compute hours
    inputs:
      - name: default_project
        label: Default project
        type: text
        required: false
        help: Pays for jobs that name no project. The Compute hours page lists yours.
      # Written by the Compute hours page.
      - name: history_projects
        label: Projects of histories
        type: hidden
        required: false
