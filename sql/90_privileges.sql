-- Who may do what. The other files declare each kind of role's privileges as rows of darm.privilege.

-- A role is of a kind if it has REFERENCES on that column, which allows nothing. Unlike a row in a table, that
-- record follows the role through a rename, a dump and DROP OWNED.
CREATE OR REPLACE VIEW darm.role_kind AS SELECT true AS worker, true AS analyst, true AS app;

CREATE OR REPLACE VIEW darm.roles AS
SELECT r.rolname::text AS role, a.attname::text AS kind, r.oid AS role_oid
FROM pg_attribute a, aclexplode(a.attacl) given JOIN pg_roles r ON r.oid = given.grantee
WHERE a.attrelid = 'darm.role_kind'::regclass AND given.privilege_type = 'REFERENCES';

-- The schema and what is ours in it, each written as GRANT takes it.
CREATE OR REPLACE VIEW darm.object AS
SELECT 'SCHEMA darm' AS object, NULL AS name, NULL::regclass AS relation, nspowner AS owner, nspacl AS acl
FROM pg_namespace WHERE nspname = 'darm'
UNION ALL
SELECT format('TABLE darm.%I', relname), relname::text, oid, relowner, relacl
FROM pg_class WHERE relnamespace = to_regnamespace('darm') AND relkind IN ('r', 'p', 'v', 'm', 'S')
  AND regexp_replace(relname, '_id_seq$', '') ~ (SELECT '^(' || own_names || ')$' FROM darm.format)
UNION ALL
SELECT format('ROUTINE darm.%I(%s)', proname, oidvectortypes(proargtypes)), proname::text, NULL, proowner,
       coalesce(proacl, acldefault('f', proowner))
FROM pg_proc WHERE pronamespace = to_regnamespace('darm')
  AND proname ~ (SELECT '^(' || own_names || ')$' FROM darm.format);

-- What a worker must reach outside the darm schema: the captured tables, the views, and the schemas of those tables and of
-- the types, collations, operators and functions that the sources name.
CREATE OR REPLACE FUNCTION darm.source_objects() RETURNS TABLE (privilege text, object text, relation regclass, schema oid)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH captured AS (
        SELECT DISTINCT oid, oid::regclass::text AS name
        FROM darm.capture c, darm.captured_tables(c.id) JOIN pg_class USING (oid)
        UNION  -- `verify` reads a view itself.
        SELECT oid, oid::regclass::text FROM darm.model, jsonb_array_elements(source -> 'views') named
        JOIN pg_class ON oid = to_regclass(named ->> 'view')
    ),
    fragment (text) AS (
        SELECT name FROM captured
        UNION
        SELECT regexp_replace(value #>> '{}', '''[^'']*''', '', 'g')
        FROM darm.model, unnest('{type,type.name,base_type,collation,equals,filter,sql,view}'::text[]) field,
             jsonb_path_query(source, ('lax $.**.' || field)::jsonpath, silent => true) value
        WHERE jsonb_typeof(value) = 'string'
        UNION
        SELECT jsonb_array_elements_text(source -> 'search_path') || '.' FROM darm.model
    )
    SELECT 'SELECT', 'TABLE ' || name, oid, NULL::oid FROM captured
    UNION
    SELECT 'USAGE', 'SCHEMA ' || qualifier[1], NULL, n.oid
    FROM fragment, regexp_matches(text, '((?:"[^"]*")+|\w+)\.', 'g') qualifier
    JOIN pg_namespace n ON quote_ident(n.nspname) = qualifier[1]
$$;

CREATE OR REPLACE FUNCTION darm.wanted_privileges()
RETURNS TABLE (role regrole, privilege text, object text, relation regclass, is_held boolean, is_grantable boolean)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH declared (kind, privileges, name) AS (
        SELECT kind, privileges, name[1] FROM darm.privilege, regexp_matches(object, 'darm\.(\w+)', 'g') name
        UNION ALL SELECT 'worker', 'SELECT', 'log_' || id FROM darm.log
        UNION ALL SELECT 'worker', 'UPDATE', 'lock_' || id FROM darm.model  -- LOCK needs it. The table has no columns.
        UNION ALL SELECT kind, 'USAGE', '' FROM darm.roles
    )
    SELECT role_oid, privilege, object, relation,
           EXISTS (SELECT FROM aclexplode(acl) WHERE (grantee, privilege_type) = (role_oid, privilege)), true
    FROM darm.roles JOIN declared d USING (kind) JOIN darm.object o ON coalesce(o.name, '') = d.name,
         regexp_split_to_table(privileges, ',\s*') privilege
    UNION
    SELECT role_oid, privilege, object, relation,
           coalesce(has_table_privilege(role_oid, relation, 'SELECT'), has_schema_privilege(role_oid, schema, 'USAGE')),
           coalesce(has_table_privilege(relation, 'SELECT WITH GRANT OPTION'),
                    has_schema_privilege(schema, 'USAGE WITH GRANT OPTION'))
    FROM darm.roles, LATERAL (SELECT * FROM darm.source_objects() WHERE kind = 'worker' OFFSET 0) source
$$;

-- Makes the privileges match what is wanted. darm.granted lists what was given here, so that a privilege which
-- someone gave by hand is never taken back, and, under role 0, the objects that have been seen before.
-- Workers may call it: nothing that they can write has a say in the outcome.
CREATE OR REPLACE FUNCTION darm.apply_privileges() RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    each record;
BEGIN
    LOCK TABLE darm.granted IN SHARE ROW EXCLUSIVE MODE;

    -- A role keeps its name through a restore and its oid through a rename. One that has lost both is gone.
    UPDATE darm.granted g SET (role_oid, role) = (
        SELECT r.role_oid, r.role FROM darm.roles r WHERE r.role = g.role OR r.role_oid = g.role_oid
        ORDER BY r.role = g.role DESC LIMIT 1)
    WHERE role_oid <> 0 AND NOT EXISTS (SELECT FROM pg_roles WHERE (oid, rolname) = (g.role_oid, g.role));
    DELETE FROM darm.granted g WHERE role_oid IS NULL OR CASE
        WHEN relation IS NOT NULL THEN NOT EXISTS (SELECT FROM pg_class WHERE oid = relation)
        WHEN object LIKE 'SCHEMA %' THEN to_regnamespace(substr(object, 8)) IS NULL
        ELSE object NOT IN (SELECT object FROM darm.object) END;
    UPDATE darm.granted SET object = 'TABLE ' || relation WHERE object <> 'TABLE ' || relation;

    -- A new object starts with PUBLIC's EXECUTE and with whatever ALTER DEFAULT PRIVILEGES adds.
    FOR each IN
        WITH new AS (
            INSERT INTO darm.granted (role_oid, object, relation)
            SELECT 0, object, relation FROM darm.object
            WHERE object NOT IN (SELECT object FROM darm.granted WHERE role_oid = 0) RETURNING object
        )
        SELECT DISTINCT object, coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC') AS role
        FROM darm.object, aclexplode(acl)
        WHERE grantee <> owner AND (object IN (TABLE new) OR acl = acldefault('f', owner))
    LOOP
        EXECUTE format('REVOKE ALL ON %s FROM %s', each.object, each.role);
    END LOOP;

    FOR each IN
        DELETE FROM darm.granted WHERE role_oid <> 0
           AND (role_oid, privilege, object) NOT IN (SELECT role::oid, privilege, object FROM darm.wanted_privileges())
        RETURNING *
    LOOP
        BEGIN
            EXECUTE format('REVOKE %s ON %s FROM %I', each.privilege, each.object, each.role);
        EXCEPTION WHEN insufficient_privilege THEN
            NULL;  -- The object has a new owner, whose decision this is now.
        END;
    END LOOP;

    FOR each IN SELECT * FROM darm.wanted_privileges() WHERE is_grantable AND NOT is_held LOOP
        EXECUTE format('GRANT %s ON %s TO %s', each.privilege, each.object, each.role);
        INSERT INTO darm.granted
        VALUES (each.role, pg_get_userbyid(each.role), each.privilege, each.object, each.relation);
    END LOOP;
END
$$;

INSERT INTO darm.privilege VALUES ('worker', 'EXECUTE', 'FUNCTION darm.apply_privileges');

SELECT darm.apply_privileges();

-- A view calls its functions with the reader's rights. A role that was given a view and its functions by hand must
-- also get those that the view has called since.
DO $$
DECLARE
    each record;
BEGIN
    FOR each IN
        WITH RECURSIVE by_hand (role) AS (
            SELECT grantee FROM darm.object, aclexplode(acl) WHERE object LIKE 'ROUTINE %' AND grantee NOT IN (0, owner)
            EXCEPT SELECT role_oid FROM darm.roles
        ), used (role, class, oid) AS (
            SELECT role, c.tableoid, c.oid FROM pg_class c, aclexplode(relacl) JOIN by_hand ON role = grantee
            WHERE relkind = 'v' AND privilege_type = 'SELECT'
            UNION
            SELECT role, refclassid, refobjid FROM used
            LEFT JOIN pg_rewrite r ON (class, used.oid) = ('pg_class'::regclass, ev_class)
            JOIN pg_depend ON (classid, objid) = (coalesce(r.tableoid, class), coalesce(r.oid, used.oid))
        )
        SELECT role::regrole, p.oid::regprocedure AS function
        FROM used JOIN pg_proc p ON (p.tableoid, p.oid) = (class, used.oid)
        WHERE pronamespace = 'darm'::regnamespace AND pg_has_role(proowner, 'USAGE')
          AND NOT has_function_privilege(role, p.oid, 'EXECUTE')
    LOOP
        EXECUTE format('GRANT EXECUTE ON FUNCTION %s TO %s', each.function, each.role);
    END LOOP;
END
$$;
